#pragma once

#include <optional>
#include <string>

#include "agent/commands/command.hpp"
#include "agent/state/store.hpp"

// What commands ask the state about their arguments. The checks throw ExitError.
namespace rowcall {

std::optional<std::string> event_id_option(const Arguments& arguments);
// The job is in the configuration, or has been and still has its state.
void require_job(const Config& config, state::Store& store, const std::string& job);
void require_sink(const Config& config, state::Store& store, const std::string& job, const std::string& sink);

// `enabled = false` in these files is not enough to tell, since another host may run the job.
bool is_disabled(const Config& config, state::Store& store, const std::string& job);
// Completes "the runs wait ...". Nothing if an agent will send them.
std::optional<std::string> what_runs_await(const Config& config, state::Store& store, const JobConfig& job,
                                           const state::SavedJob& saved);

// Throws ExitError if the job has none of that name.
const SinkConfig& sink_named(const JobConfig& job, const std::string& name);

}  // namespace rowcall
