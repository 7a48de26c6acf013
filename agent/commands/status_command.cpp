#include <fmt/format.h>

#include <algorithm>

#include "agent/commands/command.hpp"
#include "agent/commands/text_table.hpp"
#include "agent/config/reset_hint.hpp"
#include "agent/health/diagnosis.hpp"
#include "agent/http/metrics.hpp"
#include "agent/state/store.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

using state::JobReport;

std::string cursors_of(const JobReport& job) {
  constexpr std::size_t most_listed = 5;
  if (job.tables.size() > most_listed) return count_of(std::ssize(job.tables), "table");
  std::string text;
  for (const auto& table : job.tables) {
    if (!table.cursor) continue;
    text += (text.empty() ? "" : ", ") + (job.tables.size() > 1 ? table.name + " " : "") + *table.cursor;
  }
  return text;
}

void print_jobs(const std::vector<JobReport>& jobs, bool with_owners) {
  std::vector<std::vector<std::string>> rows{
      {"JOB", "STATE", "CURSOR", "LAST GOOD POLL", "LAG", "PENDING", "FAILED", "TIMERS"}};
  if (with_owners) rows.back().emplace_back("OWNER");
  for (const JobReport& job : jobs) {
    rows.push_back({job.name, name_of(job.state), cursors_of(job),
                    job.health.last_poll ? relative_time(*job.health.last_poll) : "",
                    format_duration(job.lag), std::to_string(job.pending), std::to_string(job.failed),
                    std::to_string(job.timers)});
    if (with_owners) rows.back().push_back(job.owner.value_or(""));
  }
  print_table(rows);
}

void print_agents(const std::vector<state::AgentReport>& agents, const std::vector<JobReport>& jobs) {
  std::vector<std::vector<std::string>> rows{{"AGENT", "VERSION", "JOINED", "JOBS"}};
  for (const state::AgentReport& agent : agents) {
    rows.push_back({agent.name + (agent.runs_once ? " (once)" : ""), agent.version,
                    relative_time(agent.since),
                    std::to_string(std::ranges::count(jobs, std::optional(agent.name), &JobReport::owner))});
  }
  fmt::print("\n");
  print_table(rows);
}

std::string rate_text(double per_second) {
  if (per_second >= 10) return fmt::format("{:.0f} a second", per_second);
  return per_second >= 1 ? fmt::format("{:.1f} a second", per_second)
                         : fmt::format("{:.2g} a minute", 60 * per_second);
}

void add_backlog_notes(const JobReport& job, const state::SinkReport& sink, std::vector<std::string>& notes) {
  const bool is_paused = sink.state == "paused";
  if (sink.pending == 0 && !is_paused) return;
  std::string line = fmt::format("sink \"{}\" {} a backlog of {}", sink.name,
                                 is_paused ? "is paused, with" : "has", count_of(sink.pending, "run"));
  if (sink.replays > 0) line += fmt::format(", {} of them for a replay", sink.replays);
  if (sink.outlook)
    line += fmt::format(": {}, about {} left", rate_text(sink.outlook->runs_per_second),
                        format_duration(sink.outlook->time_left));
  notes.push_back(std::move(line));
  if (is_paused) notes.push_back(fmt::format("hint: `rowcall resume {} --sink {}`", job.name, sink.name));
  if (!sink.outlook || sink.outlook->bounds.empty()) return;
  notes.push_back(fmt::format("hint: to go faster, raise its `{}`, if the receiver can take that",
                              fmt::join(sink.outlook->bounds, "` or `")));
}

void add_sink_notes(const JobReport& job, const state::SinkReport& sink, std::vector<std::string>& notes) {
  if (sink.state == "removed") {
    if (job.state == state::JobState::removed || sink.pending + sink.failed > 0) return;
    notes.push_back(
        fmt::format("sink \"{}\" is no longer in the job, but new events are kept for it", sink.name));
    notes.push_back(fmt::format("hint: put it back, or `rowcall forget {} --sink {}`", job.name, sink.name));
    return;
  }
  add_backlog_notes(job, sink, notes);
  if (!sink.error.empty() && std::ranges::count(job.problems, sink.name, &state::JobProblem::sink) == 0)
    notes.push_back(fmt::format("sink \"{}\" has had an error: {}", sink.name, sink.error));
}

void add_table_notes(const state::TableReport& table, std::vector<std::string>& notes) {
  if (table.copying) {
    const auto [rows, of_about] = *table.copying;
    notes.push_back(fmt::format("copying {}: {}{} so far; until that ends, a delete may go unseen",
                                table.name, count_of(rows, "row"),
                                of_about > rows ? fmt::format(" of about {}", of_about) : ""));
  }
  if (table.capture_log_bytes) {
    notes.push_back(fmt::format("the trigger's log of {} took {} at the last poll", table.name,
                                format_size(*table.capture_log_bytes)));
  }
  if (table.future_rows > 0) {
    notes.push_back(fmt::format("{} of {} dated in the future, and held until then",
                                count_of(table.future_rows, "row"), table.name));
  }
  if (table.null_cursor_rows > 0) {
    notes.push_back(fmt::format("{} of {} with a NULL cursor, and not read until it is set",
                                count_of(table.null_cursor_rows, "row"), table.name));
    notes.emplace_back("hint: choose a cursor that is never NULL, or take `cursor` out of the job");
  }
  if (table.rows_below_cursor > 0) {
    notes.push_back(fmt::format("{} of {} appeared below the cursor, and arrived late",
                                count_of(table.rows_below_cursor, "row"), table.name));
    if (!table.below_cursor_cause.empty()) notes.back() += "; probably " + table.below_cursor_cause;
    if (!table.below_cursor_cure.empty()) notes.push_back("hint: " + table.below_cursor_cure);
  }
  if (table.is_listing_old_rows) {
    notes.push_back(fmt::format(
        "the rows of {} below {} are being listed; until that ends, a new one among them may be missed",
        table.name, table.swept_from.value_or("")));
  } else if (table.swept_from) {
    notes.push_back(fmt::format("no sweep looks for new rows of {} below {}; see `sweep` and `sweep_rows`",
                                table.name, *table.swept_from));
  }
}

// Of many tables, it names those that were swept longest ago.
void add_sweep_notes(const JobReport& job, std::vector<std::string>& notes) {
  constexpr std::size_t most_tables = 4;
  std::vector<state::TableReport> tables = job.tables;
  std::erase_if(tables, [](const state::TableReport& table) { return !table.last_sweep; });
  std::ranges::stable_sort(tables, {},
                           [](const state::TableReport& table) { return table.last_sweep->ended; });
  tables.resize(std::min(tables.size(), most_tables));
  for (const state::TableReport& table : tables) {
    notes.push_back(fmt::format("the last whole sweep of {} ended {}, and took {}", table.name,
                                relative_time(table.last_sweep->ended),
                                format_duration(table.last_sweep->took)));
  }
}

// All that could explain a row which has not arrived.
std::vector<std::string> notes_on(const JobReport& job) {
  std::vector<std::string> notes;
  const state::Health& health = job.health;
  bool has_told_of_polls = false;
  for (const state::JobProblem& problem : job.problems) {
    notes.push_back("unwell: " + problem.cause);
    notes.push_back("hint: " + problem.cure);
    has_told_of_polls |= problem.cause.ends_with(health.error);
  }
  if (job.state == state::JobState::removed) {
    if (job.is_healthy())
      notes.emplace_back("it is no longer in the configuration; its state is kept for `retention`");
    notes.push_back(
        fmt::format("hint: put it back, `rowcall rename {0} NEW`, or `rowcall forget {0}`", job.name));
  } else if (!health.error.empty() && !has_told_of_polls) {
    notes.push_back(health.error);
    if (!health.hint.empty()) notes.push_back("hint: " + health.hint);
  }
  if (!health.error_in_full.empty()) notes.push_back("in full: " + health.error_in_full.reveal());
  for (const auto& sink : job.sinks) add_sink_notes(job, sink, notes);
  for (const auto& pattern : job.unmatched_patterns) notes.push_back("no table matches " + pattern);
  for (const auto& table : job.tables) add_table_notes(table, notes);
  add_sweep_notes(job, notes);
  if (health.oldest_since) {
    notes.push_back(
        fmt::format("oldest open transaction: {}, first seen {}; its rows arrive when it commits",
                    health.oldest_pid ? fmt::format("pid {}", *health.oldest_pid) : "a prepared one",
                    relative_time(*health.oldest_since)));
  }
  return notes;
}

Json with_alerts(const Json& status, const std::vector<JobReport>& alerts) {
  if (alerts.empty()) return status;
  Json::Array list;
  for (const JobReport& queue : alerts) {
    Json::Array problems;
    for (const auto& problem : queue.problems) problems.push_back(problem.to_json());
    const state::SinkReport& sink = queue.sinks.front();
    list.emplace_back(Json::Object{{"sink", sink.name},
                                   {"healthy", queue.is_healthy()},
                                   {"problems", Json(std::move(problems))},
                                   {"pending", sink.pending},
                                   {"failed", sink.failed},
                                   {"delivered", sink.total.delivered}});
  }
  Json::Object members = status.members();
  members.emplace_back("alerts", std::move(list));
  return members;
}

void print_for_people(const std::vector<JobReport>& jobs, const std::vector<JobReport>& alerts,
                      const state::HistoryReport& history, const Config& config, bool running,
                      const std::vector<state::AgentReport>& agents) {
  print_jobs(jobs, config.state_schema.has_value());
  if (!agents.empty()) print_agents(agents, jobs);
  for (const auto* reports : {&jobs, &alerts}) {
    for (const JobReport& job : *reports) {
      const std::vector<std::string> notes = notes_on(job);
      if (!notes.empty()) fmt::print("\n{}:\n", job.name);
      for (const auto& note : notes) fmt::print("  {}\n", log::printable(note));
    }
  }
  if (history.since) {
    fmt::print("\nThe history reaches back to {} ({}), and takes {} of {}.", format_time(*history.since),
               relative_time(*history.since), format_size(history.bytes), format_size(config.history));
  }
  if (const auto unwell = std::ranges::count(jobs, false, &JobReport::is_healthy); unwell > 0)
    fmt::print("\n{} {} unwell.", count_of(unwell, "job"), unwell == 1 ? "is" : "are");
  if (agents.size() > 1) return fmt::print("\n{} agents are running.\n", agents.size());
  fmt::print("\nThe agent is {}.\n", running ? "running" : "not running");
}

void print_problem_lines(std::FILE* stream, const std::vector<JobReport>& jobs) {
  for (const JobReport& job : jobs) {
    for (const state::JobProblem& problem : job.problems) {
      fmt::print(stream, "{}: {}; hint: {}\n", job.name, log::printable(problem.cause),
                 log::printable(problem.cure));
    }
  }
}

}  // namespace

Exit status_command(const Arguments& arguments) {
  if (arguments.has("json") && arguments.has("prometheus")) {
    throw ExitError(Exit::usage, "status takes --json or --prometheus, not both");
  }
  const Config config = arguments.config(Secrets::unused);
  // A lost state file must not pass for jobs that are new.
  if (arguments.has("check")) state::Store::require_if_configured(config);
  const auto store = state::Store::inspect(config);
  std::vector<JobReport> jobs = health::diagnosed(store->reports().jobs(config), now());
  if (const auto name = arguments.value("job")) {
    std::erase_if(jobs, [&](const JobReport& job) { return job.name != *name; });
    if (jobs.empty()) job_named(config, *name);
  }
  const std::vector<JobReport> alerts = health::diagnosed(store->reports().alerts(config), now());
  const bool running = store->is_in_use();
  const std::vector<state::AgentReport> agents = store->agents();
  if (arguments.has("json")) {
    fmt::print(
        "{}\n",
        with_alerts(state::status_json(jobs, store->reports().history(), running, agents), alerts).dump());
  } else if (arguments.has("prometheus")) {
    fmt::print("{}", http::metrics_text(jobs, alerts));
  } else if (arguments.has("check")) {
    print_problem_lines(stdout, jobs);
    print_problem_lines(stderr, alerts);
  } else {
    print_for_people(jobs, alerts, store->reports().history(), config, running, agents);
  }
  return arguments.has("check") && !std::ranges::all_of(jobs, &JobReport::is_healthy) ? Exit::failed
                                                                                      : Exit::ok;
}

}  // namespace rowcall
