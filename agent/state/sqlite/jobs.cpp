#include <algorithm>
#include <random>

#include "agent/state/sqlite/backend.hpp"
#include "agent/state/sqlite/history.hpp"
#include "agent/state/sqlite/steps.hpp"
#include "core/settings/secret.hpp"

// Which jobs, tables and sinks the state file knows.
namespace rowcall::state {
namespace {

std::map<std::string, SavedJob::Part> read_parts(Sqlite::Query&& rows) {
  std::map<std::string, SavedJob::Part> parts;
  while (rows.next()) parts[rows.text(0)] = {rows.integer(1), !rows.is_null(2)};
  return parts;
}

std::map<std::string, SavedJob::Part> read_sink_parts(Sqlite& state, std::int64_t job) {
  std::map<std::string, SavedJob::Part> parts;
  for (auto rows = state.query(
           "SELECT name, id, removed_at, first_sink, reads_answer, last_sent FROM sinks WHERE job = ?", job);
       rows.next();) {
    parts[rows.text(0)] = {rows.integer(1), !rows.is_null(2), rows.maybe_integer(3), rows.integer(4) != 0,
                           rows.maybe_time(5)};
  }
  return parts;
}

void register_steps(Sqlite& state, std::int64_t id, const JobConfig& job) {
  const auto sinks = read_sink_parts(state, id);
  for (const auto& sink : job.sinks) {
    const auto first = sink->after.empty() ? std::nullopt : std::optional(sinks.at(sink->after).id);
    set_first_sink(state, sinks.at(sink->name).id, first, sink->reads_answer);
  }
}

Health read_health(Sqlite& state, std::int64_t job) {
  auto row = state.query(
      "SELECT state, error, hint, last_poll, caught_up_at, poll_time, oldest_since, oldest_pid, excused_at, "
      "state_since FROM health WHERE job = ?",
      job);
  if (!row.next()) return {};
  const auto* name = std::ranges::find(job_state_names, row.view(0));
  if (name == job_state_names.end()) throw state.damaged("the health of a job cannot be read");
  return {static_cast<JobState>(name - job_state_names.begin()),
          row.text(1),
          row.text(2),
          row.maybe_time(3),
          row.maybe_time(4),
          Duration(row.integer(5)),
          row.maybe_time(6),
          row.maybe_integer(7),
          row.maybe_time(8),
          row.maybe_time(9)};
}

// A new name takes over from one that has just left the job, so the poller sees that the table was changed.
void register_tables(Sqlite& state, const SavedJob& saved, const JobConfig& job, bool freezes) {
  std::set<std::int64_t> left;
  for (const auto& [name, table] : saved.tables) {
    if (!table.removed && !find_table(job.tables, name)) left.insert(table.id);
  }
  const std::vector<pg::TablePattern> listed = read_listed_patterns(state, saved.id);
  for (const TableSpec& table : job.tables) {
    const std::string name = table.name.text();
    if (table.pattern) {
      // Its tables are registered when a poll lists them.
      if (std::ranges::count(listed, *table.pattern) == 0)
        state.execute("UPDATE jobs SET catching_up = 1 WHERE id = ?", saved.id);
    } else if (saved.tables.contains(name)) {
      state.execute("UPDATE tables SET removed_at = NULL WHERE id = ? AND removed_at", saved.id_of(table));
    } else if (!left.empty()) {
      state.execute("UPDATE tables SET name = ? WHERE id = ?", name, left.extract(left.begin()).value());
    } else {
      state.execute("INSERT INTO tables (job, name) VALUES (?, ?)", saved.id, name);
      state.execute("UPDATE jobs SET catching_up = 1 WHERE id = ?", saved.id);
    }
  }
  if (!freezes) return;
  if (!has_patterns(job.tables)) state.execute("DELETE FROM listed_patterns WHERE job = ?", saved.id);
  for (const std::int64_t id : left)
    state.execute("UPDATE tables SET removed_at = ? WHERE id = ?", now(), id);
}

// Adds what is new and thaws what was removed. With `freezes`, the job's other tables and sinks are frozen.
std::int64_t register_job(Sqlite& state, const JobConfig& job, bool freezes) {
  if (!state.integer("SELECT id FROM jobs WHERE name = ?", job.name))
    state.execute("INSERT INTO jobs (name) VALUES (?)", job.name);
  const SavedJob saved = *read_job(state, job.name);
  state.execute("UPDATE jobs SET removed_at = NULL, catching_up = 1 WHERE id = ? AND removed_at", saved.id);
  register_tables(state, saved, job, freezes);
  for (const auto& sink : job.sinks) {
    state.execute(
        "INSERT INTO sinks (job, name, position, first_position) SELECT id, ?, log_end, log_end FROM jobs "
        "WHERE id = ? "
        "ON CONFLICT DO UPDATE SET removed_at = NULL",
        sink->name, saved.id);
  }
  for (const auto& [name, sink] : saved.sinks) {
    if (freezes && !sink.removed && job.find_sink(name) == nullptr)
      state.execute("UPDATE sinks SET removed_at = ? WHERE id = ?", now(), sink.id);
  }
  return saved.id;
}

}  // namespace

std::map<std::int64_t, JobRow> read_jobs(Sqlite& state, std::int64_t first, std::int64_t last) {
  std::map<std::int64_t, JobRow> jobs;
  for (auto row = state.query("SELECT id, name, paused, catching_up, command_revision, next_number - 1, "
                              "last_tick, timezone, removed_at FROM jobs WHERE id BETWEEN ? AND ?",
                              first, last);
       row.next();) {
    jobs[row.integer(0)] = {row.integer(0),      row.text(1),    row.integer(2) != 0,
                            row.integer(3) != 0, row.integer(4), row.integer(5),
                            row.maybe_time(6),   row.text(7),    !row.is_null(8)};
  }
  return jobs;
}

std::optional<SavedJob> read_job(Sqlite& state, const std::string& name) {
  const auto id = state.integer("SELECT id FROM jobs WHERE name = ?", name);
  if (!id) return std::nullopt;
  return SavedJob{read_jobs(state, *id, *id).at(*id),
                  read_parts(state.query("SELECT name, id, removed_at FROM tables WHERE job = ?", id)),
                  read_sink_parts(state, *id), read_health(state, *id)};
}

SqliteStore::SqliteStore(std::unique_ptr<File> file)
    : file_(std::move(file)), token_(std::int64_t{std::random_device()()} + 1) {}

SavedJobs SqliteStore::take_jobs(const Config& config, const std::vector<std::string>& only) {
  Transaction transaction(*file_, Transaction::Mode::durable);
  std::set<std::int64_t> taken;
  const auto take = [&](const JobConfig& job) {
    const std::int64_t id = register_job(*file_, job, only.empty());
    register_steps(*file_, id, job);
    file_->execute("UPDATE jobs SET owner = ?, catching_up = catching_up OR ? WHERE id = ?", token_,
                   !job.enabled, id);
    taken.insert(id);
  };
  for (const auto& job : config.jobs) {
    if (only.empty() || std::ranges::count(only, job->name) > 0) take(*job);
  }
  for (const auto& job : config.alert_jobs) take(*job);
  set_history_limit(*file_, config.history);
  SavedJobs saved;
  for (const auto& [id, job] : read_jobs(*file_)) {
    if (only.empty() && !job.removed && !taken.contains(id))
      file_->execute("UPDATE jobs SET removed_at = ? WHERE id = ?", now(), id);
    saved[job.name] = *read_job(*file_, job.name);
  }
  transaction.commit();
  return saved;
}

SavedJob SqliteStore::known_job(const JobConfig& job) {
  if (std::optional<SavedJob> known = find_job(job.name); known && !known->removed) return *known;
  return begin_reset(job, false);
}

SavedJob SqliteStore::begin_reset(const JobConfig& job, bool new_ids) {
  Transaction transaction(*file_, Transaction::Mode::durable);
  const std::int64_t id = register_job(*file_, job, false);
  file_->execute("UPDATE jobs SET catching_up = 1, epoch = iif(?, random(), epoch) WHERE id = ?", new_ids,
                 id);
  SavedJob saved = *read_job(*file_, job.name);
  transaction.commit();
  return saved;
}

std::optional<SavedJob> SqliteStore::find_job(const std::string& name) {
  const Transaction snapshot(*file_, Transaction::Mode::read);
  return read_job(*file_, name);
}

std::map<std::int64_t, JobRow> SqliteStore::jobs() {
  return read_jobs(*file_);
}

std::unique_ptr<JobStore> SqliteStore::open_job(std::int64_t job, Role role) {
  return std::make_unique<SqliteJobStore>(*file_, job,
                                          role == Role::owner ? std::optional(token_) : std::nullopt);
}

void SqliteStore::save_health(const std::map<std::int64_t, Health>& by_job) {
  Transaction transaction(*file_);
  for (const auto& [job, health] : by_job) {
    file_->execute(
        "INSERT OR REPLACE INTO health SELECT id, ?1, ?, ?, ?, ?, ?, ?, ?, ?, "
        "coalesce((SELECT state_since FROM health WHERE job = jobs.id AND state = ?1), ?) "
        "FROM jobs WHERE id = ? AND owner = ?",
        name_of(health.state), redact(health.error), redact(health.hint), health.last_poll,
        health.caught_up_at, health.poll_time, health.oldest_pid, health.oldest_since, health.excused_at,
        now(), job, token_);
  }
  transaction.commit();
}

void SqliteStore::save_broken_rules(const std::map<std::int64_t, std::vector<std::string>>& by_sink) {
  Transaction transaction(*file_);
  for (const auto& [sink, faults] : by_sink) {
    Json::Array list;
    for (const std::string& fault : faults) list.emplace_back(redact(fault));
    file_->execute(
        "UPDATE sinks SET broken_rules = nullif(?, '[]') "
        "WHERE id = ? AND (SELECT owner FROM jobs WHERE id = sinks.job) = ?",
        Json(std::move(list)).dump(), sink, token_);
  }
  transaction.commit();
}

}  // namespace rowcall::state
