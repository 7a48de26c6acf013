#pragma once

#include "agent/state/sql/engine.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/store.hpp"

// What place_in() reads, from `sinks s`.
#define PLACE_COLUMNS \
  "position, passed, running, outage, not_before, done, probing, last_sent, pace, s.paused"
// Of a row of `jobs`. PostgreSQL counts the sinks' bytes apart, so that a saved run rewrites only a small
// row.
#define BACKLOG_BYTES                                                                                       \
  "backlog_bytes{| + (SELECT coalesce(sum(run_bytes + answer_bytes), 0)::int8 FROM sink_bytes WHERE job = " \
  "jobs.id)}"

// The store in SQL, as far as it is the same in SQLite and PostgreSQL.
namespace rowcall::state {

constexpr int place_column_count = 10;

// What several operations share. The caller holds a transaction.
std::map<std::int64_t, JobRow> read_jobs(Engine& state, std::int64_t first = 0,
                                         std::int64_t last = INT64_MAX);
SavedJobs read_saved_jobs(Engine& state, std::int64_t first = 0, std::int64_t last = INT64_MAX);
std::optional<SavedJob> read_job(Engine& state, const std::string& name);
std::vector<pg::TablePattern> read_listed_patterns(Engine& state, std::int64_t job);
// The runs of the chunk that holds this position, from there on.
std::list<Run> read_chunk(Engine& state, std::int64_t job, std::int64_t position);
// The same, if that store has just written the chunk.
std::list<Run> read_fresh_chunk(std::uint64_t store, std::int64_t position);
// Zero if the sink is gone.
std::int64_t job_of_sink(Engine& state, std::int64_t sink);
void trim_log(Engine& state, std::int64_t job);
SinkPlace read_place(Engine& state, std::int64_t sink);
// The row begins with PLACE_COLUMNS.
SinkPlace place_in(const Query& row);
// What runs that have ended change in a sink's row. It goes with the place, since a server keeps each version
// of that row for a while.
struct Counted {
  Tally tally;
  std::optional<RecentRuns> recent;
};
void write_place(Engine& state, std::int64_t sink, const SinkPlace& place, const Counted& counted = {});
// Saves a place that was at `from`, and drops what the sink no longer needs. Its saved runs must be written.
void move_place(Engine& state, std::int64_t job, std::int64_t sink, std::int64_t from, const SinkPlace& place,
                const Counted& counted);
// Whether the sink, which is at this place, has the event in its log or as a saved run.
bool is_unfinished(Engine& state, std::int64_t sink, const SinkPlace& place, std::int64_t position);
// Gives their groups.
std::set<std::string> remove_runs(Engine& state, std::int64_t sink, const LogPositions& positions);
void forget_sink(Engine& state, std::int64_t sink);
void put_memory(Engine& state, std::int64_t sink, const std::string& key, const std::string& value);
// See DueRuns.
std::int64_t held_bytes(Engine& state, std::int64_t sink);
void promote_first_waiting(Engine& state, std::int64_t sink, const std::string& group, Time time);

}  // namespace rowcall::state
