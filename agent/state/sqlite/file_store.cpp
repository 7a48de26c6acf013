#include "agent/state/sqlite/file_store.hpp"

#include "agent/state/sql/history.hpp"
#include "agent/state/sql/registration.hpp"

namespace rowcall::state {

SavedJobs FileStore::take_jobs(const Config& config, const std::vector<std::string>& only) {
  Transaction transaction(state_, Transaction::Mode::command);
  const JobsById taken = add_jobs(state_, jobs_to_run(config, only));
  register_as_owner(state_, taken, tenure()->token(), only.empty());
  set_history_limit(state_, config.history);
  for (const auto& [id, job] : read_jobs(state_)) {
    if (only.empty() && !job.removed && !taken.contains(id)) freeze_job(state_, id);
  }
  SavedJobs saved = read_saved_jobs(state_);
  for (const auto& [id, job] : taken) saved.at(job->name).taken_as = job;
  transaction.commit();
  return saved;
}

}  // namespace rowcall::state
