#include "agent/state/jobs.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "agent/state/event_log.hpp"
#include "cursor/progress.hpp"

namespace rowcall::state {
namespace {

#define JOB_ROW                                                                                            \
  "SELECT id, name, paused, catching_up, command_revision, log_end, last_tick, timezone, removed_at FROM " \
  "jobs "

JobRow read_job(const Sqlite::Query& row) {
  return {row.integer(0), row.text(1),       row.integer(2) != 0, row.integer(3) != 0, row.integer(4),
          row.integer(5), row.maybe_time(6), row.text(7),         !row.is_null(8)};
}

std::vector<std::int64_t> ids_of(Sqlite::Query&& rows) {
  std::vector<std::int64_t> ids;
  while (rows.next()) ids.push_back(rows.integer(0));
  return ids;
}

bool among(const std::vector<std::int64_t>& ids, std::int64_t id) {
  return std::ranges::find(ids, id) != ids.end();
}

// A new name takes over from one that has just left the job, so the poller sees that the table was changed.
std::vector<std::int64_t> register_tables(Sqlite& state, std::int64_t job,
                                          const std::vector<TableSpec>& tables) {
  std::vector<std::int64_t> ids;
  ids.reserve(tables.size());
  for (const TableSpec& table : tables) {
    ids.push_back(state.integer("SELECT id FROM tables WHERE job = ? AND name = ?", job, table.name.text())
                      .value_or(0));
  }
  auto left =
      ids_of(state.query("SELECT id FROM tables WHERE job = ? AND removed_at IS NULL ORDER BY id DESC", job));
  std::erase_if(left, [&](std::int64_t id) { return among(ids, id); });

  for (std::size_t index = 0; index < ids.size(); ++index) {
    const std::string name = tables[index].name.text();
    if (ids[index] == 0 && !left.empty()) {
      ids[index] = left.back();
      left.pop_back();
    }
    if (ids[index] == 0) {
      ids[index] = *state.integer("INSERT INTO tables (job, name) VALUES (?, ?) RETURNING id", job, name);
      set_catching_up(state, job, true);
    }
    state.execute(
        "UPDATE tables SET name = ?2, removed_at = NULL WHERE id = ?1 AND (name <> ?2 OR removed_at)",
        ids[index], name);
  }
  return ids;
}

}  // namespace

std::map<std::int64_t, JobRow> all_jobs(Sqlite& state) {
  std::map<std::int64_t, JobRow> jobs;
  for (auto rows = state.query(JOB_ROW); rows.next();) jobs.emplace(rows.integer(0), read_job(rows));
  return jobs;
}

std::optional<JobRow> find_job(Sqlite& state, const std::string& name) {
  auto row = state.query(JOB_ROW "WHERE name = ?", name);
  return row.next() ? std::optional(read_job(row)) : std::nullopt;
}

JobRow job_row(Sqlite& state, std::int64_t job) {
  auto row = state.query(JOB_ROW "WHERE id = ?", job);
  if (!row.next()) throw Superseded();
  return read_job(row);
}

std::optional<std::int64_t> find_sink(Sqlite& state, std::int64_t job, const std::string& name) {
  return state.integer("SELECT id FROM sinks WHERE job = ? AND name = ?", job, name);
}

std::vector<std::int64_t> sinks_of(Sqlite& state, std::int64_t job) {
  return ids_of(state.query("SELECT id FROM sinks WHERE job = ?", job));
}

bool is_sink_frozen(Sqlite& state, std::int64_t sink) {
  return state.integer("SELECT removed_at FROM sinks WHERE id = ?", sink).has_value();
}

std::vector<std::string> last_seen_key(Sqlite& state, const std::string& job, const std::string& table) {
  auto row = state.query(
      "SELECT progress FROM tables t JOIN jobs j ON j.id = t.job "
      "WHERE j.name = ? AND t.name = ? AND progress NOT NULL",
      job, table);
  return row.next() ? Progress::decode(row.text(0)).identity.key : std::vector<std::string>();
}

JobIds register_job(Sqlite& state, const JobConfig& job) {
  const std::optional<JobRow> known = find_job(state, job.name);
  JobIds ids{known ? known->id : *state.integer("INSERT INTO jobs (name) VALUES (?) RETURNING id", job.name)};
  state.execute("UPDATE jobs SET removed_at = NULL, catching_up = 1 WHERE id = ? AND removed_at", ids.job);
  ids.tables = register_tables(state, ids.job, job.tables);
  for (const auto& sink : job.sinks) {
    std::optional<std::int64_t> id = find_sink(state, ids.job, sink->name);
    if (!id) {
      id = state.integer(
          "INSERT INTO sinks (job, name, position) SELECT id, ?, log_end FROM jobs WHERE id = ? RETURNING id",
          sink->name, ids.job);
    }
    state.execute("UPDATE sinks SET removed_at = NULL WHERE id = ? AND removed_at", id);
    ids.sinks.push_back(*id);
  }
  return ids;
}

std::int64_t known_job(Sqlite& state, const JobConfig& job) {
  const std::optional<JobRow> known = find_job(state, job.name);
  return known && !known->removed ? known->id : register_job(state, job).job;
}

void freeze_others(Sqlite& state, const JobIds& ids) {
  for (const std::int64_t id : sinks_of(state, ids.job)) {
    if (among(ids.sinks, id)) continue;
    state.execute("UPDATE sinks SET removed_at = ? WHERE id = ? AND removed_at IS NULL", now(), id);
  }
  for (const std::int64_t id : ids_of(state.query("SELECT id FROM tables WHERE job = ?", ids.job))) {
    if (among(ids.tables, id)) continue;
    state.execute("UPDATE tables SET removed_at = ? WHERE id = ? AND removed_at IS NULL", now(), id);
  }
}

void freeze_jobs_missing_from(Sqlite& state, const Config& config) {
  for (const auto& [id, job] : all_jobs(state)) {
    if (job.removed || config.find_job(job.name)) continue;
    state.execute("UPDATE jobs SET removed_at = ? WHERE id = ?", now(), id);
  }
}

void announce_steering(Sqlite& state, std::int64_t job) {
  state.execute("UPDATE jobs SET command_revision = command_revision + 1 WHERE id = ?", job);
}

void set_paused(Sqlite& state, std::int64_t job, bool paused) {
  state.execute("UPDATE jobs SET paused = ?1, catching_up = 1 WHERE id = ?2 AND paused <> ?1", paused, job);
}

void set_catching_up(Sqlite& state, std::int64_t job, bool catching_up) {
  state.execute("UPDATE jobs SET catching_up = ? WHERE id = ?", catching_up, job);
}

void set_last_tick(Sqlite& state, std::int64_t job, Time tick) {
  state.execute("UPDATE jobs SET last_tick = ? WHERE id = ?", tick, job);
}

void set_timezone(Sqlite& state, std::int64_t job, const std::string& timezone) {
  state.execute("UPDATE jobs SET timezone = ? WHERE id = ?", timezone, job);
}

void begin_new_epoch(Sqlite& state, std::int64_t job) {
  state.execute("UPDATE jobs SET epoch = random() WHERE id = ?", job);
}

bool has_had_events(Sqlite& state, std::int64_t job) {
  return state.integer("SELECT next_number FROM jobs WHERE id = ?", job) > 1;
}

void rename_job(Sqlite& state, std::int64_t job, const std::string& name) {
  state.execute("UPDATE jobs SET name = ? WHERE id = ?", name, job);
}

void forget_job(Sqlite& state, std::int64_t job) {
  state.execute("DELETE FROM jobs WHERE id = ?", job);
}

void forget_sink(Sqlite& state, std::int64_t sink) {
  // The backlog's trigger finds the job through the sink, so the runs go first.
  state.execute("DELETE FROM runs WHERE sink = ?", sink);
  if (const auto job = state.integer("DELETE FROM sinks WHERE id = ? RETURNING job", sink))
    trim_log(state, *job);
}

std::vector<std::string> drop_older_than(Sqlite& state, Time limit) {
  std::vector<std::string> dropped;
  for (auto rows = state.query("DELETE FROM jobs WHERE removed_at < ? RETURNING name", limit); rows.next();) {
    dropped.push_back(fmt::format("job \"{}\"", rows.view(0)));
  }
  std::vector<std::int64_t> sinks;
  for (auto rows = state.query(
           "SELECT s.id, s.name, j.name FROM sinks s JOIN jobs j ON j.id = s.job WHERE s.removed_at < ?",
           limit);
       rows.next();) {
    sinks.push_back(rows.integer(0));
    dropped.push_back(fmt::format("sink \"{}\" of job \"{}\"", rows.view(1), rows.view(2)));
  }
  for (const std::int64_t sink : sinks) forget_sink(state, sink);
  state.execute("DELETE FROM tables WHERE removed_at < ?", limit);
  state.execute("DELETE FROM finished WHERE time < ?", limit);
  state.execute("DELETE FROM idempotency_keys WHERE time < ?", limit);
  state.execute("DELETE FROM writes WHERE time < ?", limit);
  state.execute("DELETE FROM cause_rows WHERE time < ?", limit);
  return dropped;
}

}  // namespace rowcall::state
