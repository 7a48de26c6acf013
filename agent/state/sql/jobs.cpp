#include <algorithm>

#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/registration.hpp"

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
  for (auto row = state.query(
           "SELECT id, name, paused, catching_up, command_revision, next_number - 1, "
           "last_tick, timezone, removed_at, owner, cancelled_replays FROM jobs WHERE id BETWEEN ? AND ?",
           first, last);
       row.next();) {
    jobs[row.integer(0)] = {row.integer(0),  row.text(1),    row.integer(2) != 0, row.integer(3) != 0,
                            row.integer(4),  row.integer(5), row.maybe_time(6),   row.text(7),
                            !row.is_null(8), row.integer(9), row.integer(10)};
  }
  return jobs;
}

SavedJobs read_saved_jobs(Engine& state, std::int64_t first, std::int64_t last) {
  auto tables =
      state.query("SELECT job, name, id, removed_at FROM tables WHERE job BETWEEN ? AND ?", first, last);
  auto sinks = state.query(
      "SELECT job, name, id, removed_at, first_sink, reads_answer, last_sent, holds FROM sinks "
      "WHERE job BETWEEN ? AND ?",
      first, last);
  auto health = state.query(
      "SELECT job, state, error, hint, last_poll, caught_up_at, poll_time, oldest_since, oldest_pid, "
      "grace_began, state_since FROM health WHERE job BETWEEN ? AND ?",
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
    job_in(sinks).sinks[sinks.text(1)] = {sinks.integer(2),       !sinks.is_null(3),
                                          sinks.maybe_integer(4), sinks.integer(5) != 0,
                                          sinks.maybe_time(6),    static_cast<SinkHolds>(sinks.integer(7))};
  }
  while (health.next()) job_in(health).health = health_in(state, health);
  return saved;
}

std::optional<SavedJob> read_job(Engine& state, const std::string& name) {
  const auto id = state.integer("SELECT id FROM jobs WHERE name = ?", name);
  if (!id) return std::nullopt;
  return read_saved_jobs(state, *id, *id).at(name);
}

SavedJob Store::known_job(const JobConfig& job) {
  if (std::optional<SavedJob> known = find_job(job.name); known && !known->removed) return *known;
  return commands().begin_reset(job, false);
}

SavedJob Store::known_job_with_sinks(const JobConfig& job) {
  SavedJob known = known_job(job);
  const auto is_known = [&](const auto& sink) { return known.sinks.contains(sink->name); };
  return std::ranges::all_of(job.sinks, is_known) ? known : commands().begin_reset(job, false);
}

void Reports::require_present_names(const Config& config) {
  refuse_former_names(state_, config);
}

std::optional<SavedJob> Store::find_job(const std::string& name) {
  const Transaction snapshot(*engine_, Transaction::Mode::read);
  return read_job(*engine_, name);
}

std::map<std::int64_t, JobRow> Store::jobs() {
  return read_jobs(*engine_);
}

std::unique_ptr<JobStore> Store::open_job(std::int64_t job, Role role) {
  return std::make_unique<JobStore>(*engine_, job, role == Role::owner ? ownership().lease() : nullptr);
}

}  // namespace rowcall::state
