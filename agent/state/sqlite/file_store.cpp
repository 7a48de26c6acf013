#include "agent/state/sqlite/file_store.hpp"

#include "agent/state/sql/agent_settings.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/sql/registration.hpp"

namespace rowcall::state {

SavedJobs FileStore::take_jobs(const Config& config, const std::vector<std::string>& only) {
  Transaction transaction(state_, Transaction::Mode::command);
  if (config.jobs != taken_config_) refuse_former_names(state_, config);
  const JobsById taken = add_jobs(state_, jobs_to_run(config, only));
  register_as_owner(state_, taken, lease()->token(), only.empty());
  save_agent_settings(state_, lease()->token(), config, runs_once_);
  save_job_settings(state_, taken, config, runs_once_);
  set_history_limit(state_, config.history);
  for (const auto& [id, job] : read_jobs(state_)) {
    if (only.empty() && !job.removed && !taken.contains(id)) freeze_job(state_, id);
  }
  SavedJobs saved = read_as_configured(state_, taken);
  for (const auto& [id, job] : taken) saved.at(job->name).taken_as = job;
  transaction.commit();
  taken_config_ = config.jobs;
  return saved;
}

Query FileStore::jobs_of_live_agents() {
  return state_.query(
      "SELECT id, agent, listing = ? FROM jobs JOIN agent_settings ON agent = owner "
      "JOIN job_settings ON job = id WHERE listing <> ? AND ?",
      Listing::enabled, Listing::absent, is_in_use());
}

}  // namespace rowcall::state
