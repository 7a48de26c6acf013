#include <fmt/core.h>

#include "agent/commands/command.hpp"
#include "agent/commands/run_table.hpp"
#include "agent/commands/text_table.hpp"
#include "agent/pipeline/typed_key.hpp"
#include "agent/why/inquiry.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

void print_answer(const why::Report& report) {
  const why::Answer& answer = report.answer;
  if (!report.table.empty()) print_labelled("row:", fmt::format("{} of {}", report.key, report.table));
  print_labelled("why:", answer.reason.reveal());
  if (!answer.condition.empty())
    print_labelled(answer.kind == why::Answer::Kind::fails_where ? "where:" : "when:",
                   joined_lines(answer.condition));
  if (!answer.values.empty()) print_labelled("with:", report.values_text());
  for (const Reason& note : answer.notes) print_labelled("note:", note.reveal());
  if (!answer.hint.empty()) print_labelled("hint:", answer.hint);
  if (report.runs.empty()) return;
  fmt::print("\n");
  print_runs(report.runs, false);
}

}  // namespace

Exit why_command(const Arguments& arguments) {
  const Config config = arguments.config();
  const auto job = job_named(config, arguments.operands[0]);
  require_table(*job);
  const auto store = state::Store::inspect(config);
  const std::optional<std::string> table = arguments.value("table");
  const why::Question question{.key = arguments.value("key").value_or(""),
                               .table = table ? chosen_table(*job, table) : std::nullopt,
                               .may_see_rows = true,
                               .agent_is_running = store->is_in_use()};
  const why::Report report = [&] {
    try {
      return why::inquire(config, *store, *job, question);
    } catch (const BadKeyText& failure) {
      throw ExitError(Exit::usage, failure.what(), failure.hint());
    }
  }();
  if (arguments.has("json")) {
    fmt::print("{}\n", Json(report.to_json()).dump());
  } else {
    print_answer(report);
  }
  return report.answer.kind == why::Answer::Kind::unknown ? Exit::failed : Exit::ok;
}

}  // namespace rowcall
