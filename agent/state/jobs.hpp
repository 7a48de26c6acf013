#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/sqlite.hpp"

// Which jobs, tables and sinks the state file knows. Callers hold a transaction around changes.
namespace rowcall::state {

struct JobRow {
  std::int64_t id = 0;
  std::string name;
  bool paused = false;
  bool catching_up = false;  // Since it was registered, resumed or reset.
  std::int64_t steering = 0;
  std::int64_t log_end = 0;
  std::optional<Time> last_tick;
  std::string timezone;  // The database server's, as last seen.
  bool removed = false;
};

// The rows that belong to a configured job, in the order of its configuration.
struct JobIds {
  std::int64_t job = 0;
  std::vector<std::int64_t> tables;
  std::vector<std::int64_t> sinks;
};

std::map<std::int64_t, JobRow> all_jobs(Sqlite& state);
std::optional<JobRow> find_job(Sqlite& state, const std::string& name);
JobRow job_row(Sqlite& state, std::int64_t job);
std::optional<std::int64_t> find_sink(Sqlite& state, std::int64_t job, const std::string& name);
std::vector<std::int64_t> sinks_of(Sqlite& state, std::int64_t job);
bool is_sink_frozen(Sqlite& state, std::int64_t sink);
// The key columns of a table at its last poll; none before the first.
std::vector<std::string> last_seen_key(Sqlite& state, const std::string& job, const std::string& table);

// Adds what is new, and thaws what was removed. A new sink starts with the next event.
JobIds register_job(Sqlite& state, const JobConfig& job);
// Registers the job only if it has no state in use, so that a command leaves a running service's sinks alone.
std::int64_t known_job(Sqlite& state, const JobConfig& job);
// Freezes the job's other tables and sinks.
void freeze_others(Sqlite& state, const JobIds& ids);
void freeze_jobs_missing_from(Sqlite& state, const Config& config);

// Makes a running service take up the job afresh.
void announce_steering(Sqlite& state, std::int64_t job);
void set_paused(Sqlite& state, std::int64_t job, bool paused);
void set_catching_up(Sqlite& state, std::int64_t job, bool catching_up);
void set_last_tick(Sqlite& state, std::int64_t job, Time tick);
void set_timezone(Sqlite& state, std::int64_t job, const std::string& timezone);
void begin_new_epoch(Sqlite& state, std::int64_t job);
bool has_had_events(Sqlite& state, std::int64_t job);
void rename_job(Sqlite& state, std::int64_t job, const std::string& name);
void forget_job(Sqlite& state, std::int64_t job);
void forget_sink(Sqlite& state, std::int64_t sink);

// Deletes finished runs, idempotency keys, and frozen jobs, tables and sinks, from before this time.
// Gives the names of the jobs and sinks that went.
std::vector<std::string> drop_older_than(Sqlite& state, Time limit);

}  // namespace rowcall::state
