#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "agent/http/context.hpp"
#include "agent/pipeline/typed_key.hpp"
#include "agent/why/inquiry.hpp"

namespace rowcall::http {

Response get_why(const Context& context, const Request& request) {
  const auto job = context.job(request.parameter("job").value_or(""));
  const std::optional<std::string> key = request.parameter("key");
  if (!key) throw Refusal(400, "\"key\" is missing");
  if (job->tables.empty())
    throw Refusal(400, fmt::format("job \"{}\" has no table to look a key up in", job->name));
  why::Question question{
      .key = *key, .may_see_rows = context.access == Access::full, .agent_is_running = true};
  if (const auto table = request.parameter("table");
      table && !(question.table = find_table(job->tables, *table)))
    throw Refusal(404, fmt::format(R"(job "{}" has no table "{}")", job->name, *table));

  const DatabaseTurn turn("the search");
  try {
    const why::Report report = why::inquire(*context.config, context.searcher, *job, question);
    Json::Object members = report.to_json();
    // The values travel as text too, since a browser would round their numbers.
    members.emplace_back("values_text", report.answer.values.empty() ? Json() : Json(report.values_text()));
    std::ranges::find(members, "runs", &Json::Member::first)->second = runs_for_console(report.runs);
    return json_response(std::move(members));
  } catch (const BadKeyText& failure) {
    throw Refusal(400, failure.what(), failure.hint());
  }
}

}  // namespace rowcall::http
