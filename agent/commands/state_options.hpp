#pragma once

#include <optional>
#include <string>

#include "agent/commands/command.hpp"
#include "agent/state/store.hpp"

// Checks of the arguments that name something in the state file. Each throws ExitError.
namespace rowcall {

std::optional<std::string> event_id_option(const Arguments& arguments);
// The job is in the configuration, or has been and still has its state.
void require_job(const Config& config, state::Store& store, const std::string& job);
void require_sink(const Config& config, state::Store& store, const std::string& job, const std::string& sink);

}  // namespace rowcall
