#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "agent/commands/command.hpp"
#include "agent/commands/state_options.hpp"
#include "agent/commands/text_table.hpp"
#include "agent/state/store.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

state::RunFilter filter_from(const Arguments& arguments) {
  state::RunFilter filter{arguments.value("job"), arguments.value("status"), event_id_option(arguments)};
  const std::vector<std::string> statuses{"queued", "running", "ok", "failed", "skipped"};
  if (filter.status && std::ranges::count(statuses, *filter.status) == 0) {
    throw ExitError(Exit::usage, fmt::format("--status must be {}, not \"{}\"", quoted_list(statuses, "or"),
                                             *filter.status));
  }
  if (const auto text = arguments.value("limit")) {
    int limit = 0;
    const auto [end, failure] = std::from_chars(text->data(), text->data() + text->size(), limit);
    if (*end != '\0' || limit < 1) {
      throw ExitError(Exit::usage, fmt::format("--limit must be a number above 0, not \"{}\"", *text));
    }
    filter.limit = limit;
  }
  return filter;
}

void print_for_people(const std::vector<state::RunReport>& runs) {
  if (runs.empty()) return fmt::print("No runs.\n");
  std::vector<std::vector<std::string>> rows{
      {"ID", "JOB", "SINK", "STATUS", "TRIES", "WHEN", "DURATION", "NEXT TRY", "ERROR"}};
  for (const auto& run : runs) {
    rows.push_back(
        {run.id, run.job, run.sink, run.status, std::to_string(run.tries), relative_time(run.time),
         run.duration ? format_duration(*run.duration) : "",
         run.next_try ? fmt::format("{} ({})", format_time(*run.next_try), relative_time(*run.next_try)) : "",
         run.error});
  }
  print_table(rows);
}

}  // namespace

Exit runs_command(const Arguments& arguments) {
  state::RunFilter filter = filter_from(arguments);
  const Config config = arguments.config(Secrets::unused);
  const auto store = state::Store::inspect(config.state);
  if (filter.job) require_job(config, *store, *filter.job);
  filter.agent_is_running = state::AgentLock::is_held(config.state);

  const std::vector<state::RunReport> runs = store->report_runs(filter);
  if (arguments.has("json")) {
    fmt::print("{}\n", state::runs_json(runs).dump());
  } else {
    print_for_people(runs);
  }
  return Exit::ok;
}

}  // namespace rowcall
