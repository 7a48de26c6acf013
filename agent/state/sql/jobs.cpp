#include <algorithm>

#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/registration.hpp"
#include "core/settings/secret.hpp"

// Which jobs, tables and sinks the state knows, and their health.
namespace rowcall::state {
namespace {

Health health_in(const Engine& state, const Query& row) {
  const auto* name = std::ranges::find(job_state_names, row.view(1));
  if (name == job_state_names.end()) throw state.damaged("the health of a job cannot be read");
  Health health{static_cast<JobState>(name - job_state_names.begin()),
                row.text(2),
                row.text(3),
                row.maybe_time(4),
                row.maybe_time(5),
                Duration(row.integer(6)),
                row.maybe_time(7),
                row.maybe_integer(8),
                row.maybe_time(9),
                row.maybe_time(10)};
  // Only the error of a failing poll can quote the server.
  if (health.state != JobState::failing) return health;
  const Reason reason = Reason::from_saved(row.view(2));
  health.error = reason.sentence;
  health.error_in_full = reason.in_full;
  // An earlier release has saved the server's hint too.
  if (reason.in_full.reveal() == row.view(2)) health.hint.clear();
  return health;
}

}  // namespace

std::map<std::int64_t, JobRow> read_jobs(Engine& state, std::int64_t first, std::int64_t last) {
  std::map<std::int64_t, JobRow> jobs;
  for (auto row = state.query("SELECT id, name, paused, catching_up, command_revision, next_number - 1, "
                              "last_tick, timezone, removed_at, owner FROM jobs WHERE id BETWEEN ? AND ?",
                              first, last);
       row.next();) {
    jobs[row.integer(0)] = {row.integer(0),  row.text(1),    row.integer(2) != 0, row.integer(3) != 0,
                            row.integer(4),  row.integer(5), row.maybe_time(6),   row.text(7),
                            !row.is_null(8), row.integer(9)};
  }
  return jobs;
}

SavedJobs read_saved_jobs(Engine& state, std::int64_t first, std::int64_t last) {
  auto tables =
      state.query("SELECT job, name, id, removed_at FROM tables WHERE job BETWEEN ? AND ?", first, last);
  auto sinks = state.query(
      "SELECT job, name, id, removed_at, first_sink, reads_answer, last_sent FROM sinks WHERE job BETWEEN ? "
      "AND ?",
      first, last);
  auto health = state.query(
      "SELECT job, state, error, hint, last_poll, caught_up_at, poll_time, oldest_since, oldest_pid, "
      "excused_at, state_since FROM health WHERE job BETWEEN ? AND ?",
      first, last);
  SavedJobs saved;
  std::map<std::int64_t, SavedJob*> by_id;
  for (const auto& [id, job] : read_jobs(state, first, last)) by_id[id] = &(saved[job.name] = {job});
  const auto job_in = [&](const Query& row) -> SavedJob& {
    const auto found = by_id.find(row.integer(0));
    if (found == by_id.end()) throw state.damaged("a job is missing");
    return *found->second;
  };
  while (tables.next()) job_in(tables).tables[tables.text(1)] = {tables.integer(2), !tables.is_null(3)};
  while (sinks.next()) {
    job_in(sinks).sinks[sinks.text(1)] = {sinks.integer(2), !sinks.is_null(3), sinks.maybe_integer(4),
                                          sinks.integer(5) != 0, sinks.maybe_time(6)};
  }
  while (health.next()) job_in(health).health = health_in(state, health);
  return saved;
}

std::optional<SavedJob> read_job(Engine& state, const std::string& name) {
  const auto id = state.integer("SELECT id FROM jobs WHERE name = ?", name);
  if (!id) return std::nullopt;
  return read_saved_jobs(state, *id, *id).at(name);
}

SavedJob SqlStore::known_job(const JobConfig& job) {
  if (std::optional<SavedJob> known = find_job(job.name); known && !known->removed) return *known;
  return begin_reset(job, false);
}

SavedJob SqlStore::begin_reset(const JobConfig& job, bool new_ids) {
  Transaction transaction(state_, Transaction::Mode::command);
  const std::int64_t id = add_job(state_, job.name);
  register_job(state_, read_job(state_, job.name).value(), job, false);
  state_.execute("UPDATE jobs SET catching_up = 1, epoch = coalesce(?, epoch) WHERE id = ?",
                 new_ids ? std::optional(new_epoch()) : std::nullopt, id);
  SavedJob saved = read_job(state_, job.name).value();
  transaction.commit();
  return saved;
}

void SqlStore::require_present_names(const Config& config) {
  refuse_former_names(state_, [&](const std::string& name) { return config.find_job(name) != nullptr; });
}

std::optional<SavedJob> SqlStore::find_job(const std::string& name) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  return read_job(state_, name);
}

std::map<std::int64_t, JobRow> SqlStore::jobs() {
  return read_jobs(state_);
}

std::unique_ptr<JobStore> SqlStore::open_job(std::int64_t job, Role role) {
  return std::make_unique<SqlJobStore>(state_, job, role == Role::owner ? tenure() : nullptr);
}

void SqlStore::save_health(const std::map<std::int64_t, Health>& by_job) {
  const std::int64_t token = tenure()->token();
  Transaction transaction(state_, no_job);
  for (const auto& [job, health] : by_job) {
    state_.execute(
        "INSERT INTO health SELECT id, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10 FROM jobs "
        "WHERE id = ?11 AND owner = ?12 ON CONFLICT (job) DO UPDATE SET state = ?1, error = ?2, hint = ?3, "
        "last_poll = ?4, caught_up_at = ?5, poll_time = ?6, oldest_pid = ?7, oldest_since = ?8, excused_at = "
        "?9, "
        "state_since = coalesce(CASE health.state WHEN ?1 THEN health.state_since END, ?10)",
        name_of(health.state),
        health.state == JobState::failing ? Reason(health.error, health.error_in_full).saved()
                                          : redact(health.error),
        health.hint, health.last_poll, health.caught_up_at, health.poll_time, health.oldest_pid,
        health.oldest_since, health.excused_at, now(), job, token);
  }
  transaction.commit();
}

void SqlStore::save_broken_rules(const std::map<std::int64_t, std::vector<std::string>>& by_sink) {
  const std::int64_t token = tenure()->token();
  Transaction transaction(state_, no_job);
  for (const auto& [sink, faults] : by_sink) {
    Json::Array list;
    for (const std::string& fault : faults) list.emplace_back(redact(fault));
    state_.execute(
        "UPDATE sinks SET broken_rules = nullif(?, '[]') "
        "WHERE id = ? AND (SELECT owner FROM jobs WHERE id = sinks.job) = ?",
        Json(std::move(list)).dump(), sink, token);
  }
  transaction.commit();
}

}  // namespace rowcall::state
