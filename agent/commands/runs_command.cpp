#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "agent/commands/command.hpp"
#include "agent/commands/run_table.hpp"
#include "agent/commands/state_options.hpp"
#include "agent/commands/text_table.hpp"
#include "agent/state/store.hpp"
#include "agent/timing/due.hpp"
#include "core/log.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

state::RunFilter filter_from(const Arguments& arguments) {
  state::RunFilter filter{arguments.value("job"), arguments.value("status"), event_id_option(arguments),
                          arguments.value("sink"), arguments.value("key")};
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
  try {
    if (const auto text = arguments.value("since")) filter.since = parse_past_time(*text, now());
  } catch (const Error& error) {
    throw ExitError(Exit::usage, fmt::format("--since: {}", error.what()), error.hint());
  }
  return filter;
}

// A key alone does not tell the row of a job with several tables.
bool needs_tables(const std::vector<state::RunReport>& runs, const Config& config) {
  std::map<std::string_view, std::string_view> tables;
  return std::ranges::any_of(runs, [&](const state::RunReport& run) {
    if (run.table.empty()) return false;
    const auto job = config.find_job(run.job);
    return tables.try_emplace(run.job, run.table).first->second != run.table ||
           (job && (job->tables.size() > 1 || has_patterns(job->tables)));
  });
}

// The line of a run says all about one that was delivered at its first try.
void print_attempts(const state::RunReport& run) {
  if (run.attempts.size() <= (run.status == "ok" ? 1 : 0)) return;
  fmt::print("\nThe tries of {} for sink \"{}\":\n", run.id, run.sink);
  for (const state::Attempt& attempt : run.attempts) {
    fmt::print("  {}  {}{}{}\n", format_time(attempt.time), name_of(attempt.outcome),
               attempt.detail.empty() ? "" : ": ", log::printable(attempt.detail.reveal()));
  }
}

void print_for_people(const std::vector<state::RunReport>& runs, const state::RunFilter& filter,
                      const Config& config, state::Store& store) {
  const bool is_search = filter.key || filter.id;
  if (runs.empty()) {
    fmt::print("No runs.\n");
    // The run may have been, and is forgotten.
    if (const auto since = store.reports().history().since; since && is_search)
      fmt::print("The history reaches back to {} ({}).\n", format_time(*since), relative_time(*since));
    return;
  }
  print_runs(runs, needs_tables(runs, config));
  if (is_search) std::ranges::for_each(runs, print_attempts);
}

}  // namespace

Exit runs_command(const Arguments& arguments) {
  state::RunFilter filter = filter_from(arguments);
  const Config config = arguments.config(Secrets::unused);
  const auto store = state::Store::inspect(config);
  if (filter.job) require_job(config, *store, *filter.job);
  if (filter.job && filter.sink) require_sink(config, *store, *filter.job, *filter.sink);
  filter.with_outside_words = true;
  filter.agent_is_running = store->is_in_use();

  const std::vector<state::RunReport> runs = store->reports().runs(filter);
  if (arguments.has("json")) {
    fmt::print("{}\n", state::runs_json(runs).dump());
  } else {
    print_for_people(runs, filter, config, *store);
  }
  return Exit::ok;
}

}  // namespace rowcall
