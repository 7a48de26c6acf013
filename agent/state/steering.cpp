#include "agent/state/steering.hpp"

#include "agent/state/jobs.hpp"
#include "agent/state/runs.hpp"

namespace rowcall::state {
namespace {

std::int64_t steer_runs(File& state, const RunChoice& choice,
                        std::int64_t (Runs::*action)(const std::optional<std::string>&)) {
  Transaction transaction(state);
  const std::optional<JobRow> job = find_job(state, choice.job);
  if (!job) return 0;
  std::int64_t count = 0;
  for (const std::int64_t sink : sinks_of(state, job->id)) {
    if (choice.sink && find_sink(state, job->id, *choice.sink) != sink) continue;
    Runs runs(state, sink);
    count += (runs.*action)(choice.id);
  }
  announce_steering(state, job->id);
  transaction.commit();
  state.sync();
  return count;
}

bool change_pause(File& state, const JobConfig& job, bool paused) {
  Transaction transaction(state);
  const JobRow row = job_row(state, known_job(state, job));
  if (row.paused == paused) return false;
  set_paused(state, row.id, paused);
  announce_steering(state, row.id);
  transaction.commit();
  state.sync();
  return true;
}

}  // namespace

std::int64_t retry_runs(File& state, const RunChoice& choice) {
  return steer_runs(state, choice, &Runs::retry);
}

std::int64_t discard_runs(File& state, const RunChoice& choice) {
  return steer_runs(state, choice, &Runs::discard);
}

bool pause_job(File& state, const JobConfig& job) {
  return change_pause(state, job, true);
}

bool resume_job(File& state, const JobConfig& job) {
  return change_pause(state, job, false);
}

}  // namespace rowcall::state
