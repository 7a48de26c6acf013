#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "agent/http/context.hpp"
#include "core/event/row_diff.hpp"

namespace rowcall::http {
namespace {

constexpr std::size_t usual_runs = 200;
constexpr std::size_t most_runs = 1000;
constexpr std::size_t most_row_shown = 256 << 10;

std::optional<state::RunPosition> position_in(const Request& request) {
  const auto text = request.parameter("after");
  if (!text) return std::nullopt;
  if (const auto position = state::RunPosition::parse(*text)) return position;
  throw Refusal(400, fmt::format("\"{}\" is no place in the list of runs", *text),
                "give the Next-Page header of the page before");
}

// The key travels as text too, since a browser would round its numbers.
Json run_json(const state::RunReport& run) {
  Json::Object members = run.to_json().members();
  members.emplace_back("key_text", run.key.is_null() ? Json() : Json(run.key.text()));
  return members;
}

}  // namespace

Json runs_for_console(const std::vector<state::RunReport>& runs) {
  Json::Array list;
  for (const state::RunReport& run : runs) list.push_back(run_json(run));
  return list;
}

Response get_runs(const Context& context, const Request& request) {
  const state::RunFilter filter{
      .job = request.parameter("job"),
      .status = request.choice("status", {"queued", "running", "ok", "failed", "skipped"}),
      .id = checked_id(request.parameter("id")),
      .sink = request.parameter("sink"),
      .key = request.parameter("key"),
      .text = request.parameter("search"),
      .only_jobs = context.only_jobs,
      .limit = request.number("limit", 1, most_runs).value_or(usual_runs),
      .with_outside_words = context.access == Access::full,
      .agent_is_running = true,
      .whole_numbers = request.choice("numbers", {"whole"}).has_value()};
  const state::RunPage page = context.searcher.reports().list_runs(filter, position_in(request));
  Response response = json_response(runs_for_console(page.runs));
  if (page.next) response.headers.emplace_back("Next-Page", page.next->text());
  return response;
}

// The row travels as text, since a browser would round its numbers.
Response get_row(const Context& context, const Request& request) {
  const auto id = checked_id(request.parameter("id"));
  if (!id) throw Refusal(400, "\"id\" is missing");
  const auto runs = context.searcher.reports()
                        .list_runs({.job = request.parameter("job"),
                                    .id = id,
                                    .only_jobs = context.only_jobs,
                                    .limit = most_runs,
                                    .with_rows = true},
                                   std::nullopt)
                        .runs;
  // Only the sinks that have not finished the event still have its row.
  const auto run =
      std::ranges::find_if(runs, [](const state::RunReport& each) { return each.row.has_value(); });
  if (run == runs.end()) throw Refusal(404, fmt::format("{} has no failed or waiting run", *id));
  std::string row = run->row.value_or("");
  if (const auto job = context.config->find_job(run->job); job && !job->tables.empty())
    drop_columns_from_text(row, job->tables.front().excluded_columns);
  return json_response(
      Json::Object{{"row", row.substr(0, most_row_shown)}, {"cut", row.size() > most_row_shown}});
}

}  // namespace rowcall::http
