#pragma once

#include "agent/state/sql/engine.hpp"
#include "agent/state/store.hpp"

// How configured jobs, tables and sinks enter the state. The caller holds a transaction for all jobs. The
// number of round trips does not grow with that of the jobs.
namespace rowcall::state {

// Configured jobs by their ids.
using JobsById = std::map<std::int64_t, std::shared_ptr<const JobConfig>>;

// The configured jobs that an agent with `only` runs, and the jobs of alerts.
std::vector<std::shared_ptr<const JobConfig>> jobs_to_run(const Config& config,
                                                          const std::vector<std::string>& only);
// Under a name that `rename` or `forget` has taken away, a job would begin anew and could send every row
// again. So a configuration that is loaded with such a name is refused, with a Failure.
void refuse_former_names(Engine& state, const Config& config);
// Gives a row to each that has none. For a configuration that was loaded before a `rename` or `forget`, it
// follows the first, and leaves out the job of the second.
JobsById add_jobs(Engine& state, std::span<const std::shared_ptr<const JobConfig>> jobs);
// Every saved job; these are under the names that the configuration has for them.
SavedJobs read_as_configured(Engine& state, const JobsById& jobs);
// Refuses a former name.
std::int64_t add_job(Engine& state, const JobConfig& job);

// Adds what is new and thaws what was removed. With `freezes`, what the job no longer has is frozen.
void register_job(Engine& state, const SavedJob& saved, const JobConfig& job, bool freezes);
// Registers the jobs and their steps, and gives them this owner.
void register_as_owner(Engine& state, const JobsById& jobs, std::int64_t token, bool freezes);
void freeze_job(Engine& state, std::int64_t job);
std::int64_t new_epoch();

}  // namespace rowcall::state
