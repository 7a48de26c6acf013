#include <fmt/core.h>

#include "agent/commands/command.hpp"
#include "agent/service/service.hpp"

namespace rowcall {

Exit run_command(const Arguments& arguments) {
  Config config = arguments.config();
  const Agent::Options options{arguments.has("once"), arguments.values("job")};
  for (const auto& name : options.only_jobs) job_named(config, name);

  // These come before the lock, whose file and folder would litter the place of a missing volume.
  if (!arguments.has("create-state")) {
    state::Store::require_if_configured(config);
  } else if (state::Store::exists(config.state)) {
    throw Error(fmt::format("the state file {} exists already", config.state.string()),
                "leave out --create-state; in a lasting command line it would defeat require_state");
  }

  auto lock = state::AgentLock::take(config.state);
  if (!lock) {
    throw ExitError(Exit::state_in_use,
                    fmt::format("another agent is using the state file {}", config.state.string()),
                    "stop it first, or give this configuration a `state` of its own");
  }
  return Service(std::move(config), options, *lock).run() ? Exit::ok : Exit::failed;
}

}  // namespace rowcall
