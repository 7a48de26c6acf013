#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "agent/state/codecs/attempt.hpp"
#include "agent/state/codecs/run_view.hpp"
#include "agent/state/health.hpp"
#include "agent/state/reports/standing.hpp"
#include "agent/state/sink_store.hpp"
#include "core/event/json.hpp"
#include "cursor/source.hpp"

// What `status`, `runs`, the metrics and the console show. It is all read from the store.
namespace rowcall::state {

struct TableReport : SourceStatus {
  std::string name;
};

struct Outlook {
  double runs_per_second = 0;
  Duration time_left{0};
  std::vector<std::string> bounds;  // The sink's keys that hold it to that.
};

struct SinkReport {
  std::string name;
  std::string state = "ok";  // Or "unreachable", "blocked", "paused", "removed".
  std::int64_t pending = 0;
  std::int64_t failed = 0;  // Those that still wait for `retry` or `discard`.
  Tally total;
  std::optional<Time> oldest_pending;
  std::string error;
  std::optional<Time> outage_since;
  std::string failed_run_error;    // Of the latest failed run.
  std::string retrying_run_error;  // Of a run that waits for its next try.
  std::vector<std::string> broken_rules;
  std::int64_t overtaken = 0;  // Of the failed ones.
  std::int64_t refills = 0;    // Of the pending ones. A whole table counts as one.
  std::int64_t replays = 0;    // Of the pending ones: the rows of replays that have no run yet.
  Pace pace;
  std::optional<Outlook> outlook;  // Only while it is working off a backlog.
};

// One reason why a job is unwell.
struct JobProblem {
  // The gravest comes first.
  enum class Kind {
    state_unreachable,  // Only in an alert, and about all jobs.
    job_stopped,
    no_agent,
    never_started,
    reload_refused,
    polls_failing,
    polls_stale,
    sink_unreachable,
    sink_blocked,
    runs_failed,
    rows_in_doubt,
    job_removed,
    sink_removed,
    rule_broken,
    runs_retrying,
    lagging,
    sweep_overdue,
    backlog_nearly_full,
  };

  Kind kind = Kind::job_stopped;
  std::string sink;  // Empty if it is not one sink's.
  std::string cause;
  std::string cure;
  std::optional<Time> since;  // If that is known.

  Json to_json() const;
};

// The names are saved and shown.
std::string name_of(JobProblem::Kind kind);

struct RefusedReload {
  Time time;
  std::string cause;
  std::string hint;
  std::string home;  // The store fills this in.

  bool operator==(const RefusedReload&) const = default;
};

struct JobReport {
  std::string name;
  JobState state = JobState::never_polled;
  std::string timezone;  // The database server's, as last seen.
  Health health;
  // How far behind the table its slowest sink is.
  Duration lag{0};
  std::int64_t events = 0;  // All that ever entered its log.
  std::int64_t filtered = 0;
  std::int64_t pending = 0;
  std::int64_t failed = 0;
  std::int64_t timers = 0;
  std::int64_t backlog_bytes = 0;
  std::string error;  // The poll's, else a sink's.
  std::vector<TableReport> tables;
  std::vector<std::string> unmatched_patterns;
  std::vector<SinkReport> sinks;
  std::int64_t id = 0;               // 0 if the store does not know the job yet.
  std::vector<JobProblem> problems;  // The store leaves these to health::diagnosed().
  std::optional<std::string> owner;  // The name of one of Store::agents().
  Standing standing;
  bool is_known_to_an_agent = false;            // A live one has it in its configuration.
  std::optional<RefusedReload> refused_reload;  // By a live agent that knows the job.

  bool is_healthy() const { return problems.empty(); }
  Json to_json() const;
};

// One of the agents that share a state.
struct AgentReport {
  std::string name;
  std::string version;
  Time since;
  bool runs_once = false;
  std::int64_t token = 0;
};

struct RunReport {
  enum class Wait { none, debounce, timer, first_step };
  std::string id;
  std::string job;
  std::string sink;
  std::string status;  // "queued", "running", "ok", "failed" or "skipped"
  std::int64_t tries = 0;
  std::string error;  // Or why it was skipped.
  std::optional<Duration> duration;
  std::optional<Time> next_try;
  Time time;                       // When it finished, or else when its event was found.
  std::optional<std::string> row;  // Only if asked for, and never for a finished run.
  Time found;                      // When its event was found.
  std::string table;               // Empty for a job without one.
  // As `trigger.record_id`: a column's value, an array for several, or null. Its text() is what people see,
  // and keeps the digits that a browser would round.
  Json key;
  Attempts attempts;
  bool overtaken = false;  // It has failed, and a later event of its row has been delivered.
  std::optional<RunCause> cause;
  Wait wait = Wait::none;  // What a queued run waits for, other than its sink.

  Json to_json() const;
};

// A run is listed if it meets every condition that is set.
struct RunFilter {
  std::optional<std::string> job;
  std::optional<std::string> status;
  std::optional<std::string> id;
  std::optional<std::string> sink;
  // The whole key: its text, or its JSON, or the values of its columns with commas between them.
  std::optional<std::string> key;
  std::optional<Time> since;  // It was found, tried or finished at this time or later.
  // A part of its key, job, sink, table, error or a try's detail, in any case; or the start of its id.
  std::optional<std::string> text;
  std::vector<std::string> only_jobs;  // Empty for all.
  std::size_t limit = 100;
  bool with_rows = false;
  // Otherwise errors and details are only their sentences, also where `text` is looked for.
  bool with_outside_words = false;
  bool agent_is_running = false;    // Otherwise nothing is "running".
  std::vector<std::string> tables;  // Empty for all.
  bool whole_numbers = false;       // `text` is not found within a longer number or code, as 42 is in 1420.
};

// A place in the listing of runs, which stays valid while runs come and go. Only its text is for callers.
struct RunPosition {
  Time time;
  std::int64_t number = 0;  // Of the event.
  std::int64_t sink = 0;

  // It is safe in a URL.
  std::string text() const;
  static std::optional<RunPosition> parse(std::string_view text);
  auto operator<=>(const RunPosition&) const = default;
};

struct RunPage {
  std::vector<RunReport> runs;      // By `time`, the newest first.
  std::optional<RunPosition> next;  // Nothing on the last page.
};

// Of the finished runs of all jobs.
struct HistoryReport {
  std::optional<Time> since;  // Every run that has finished from then on is kept. Nothing if none is.
  std::int64_t bytes = 0;
};

// What `status --json` and `runs --json` print.
Json status_json(const std::vector<JobReport>& jobs, const HistoryReport& history, bool agent_is_running,
                 const std::vector<AgentReport>& agents);
Json agents_json(const std::vector<AgentReport>& agents, const std::vector<JobReport>& jobs);
Json runs_json(const std::vector<RunReport>& runs);

}  // namespace rowcall::state
