#include <fmt/core.h>

#include "agent/commands/command.hpp"
#include "agent/service/service.hpp"

namespace rowcall {

Exit run_command(const Arguments& arguments) {
  Config config = arguments.config();
  const Agent::Options options{arguments.has("once"), arguments.values("job")};
  for (const auto& name : options.only_jobs) job_named(config, name);

  const auto lock = state::AgentLock::take(config.state);
  if (!lock) {
    throw ExitError(Exit::state_in_use,
                    fmt::format("another agent is using the state file {}", config.state.string()),
                    "stop it first, or give this configuration a `state` of its own");
  }
  return Service(std::move(config), options).run() ? Exit::ok : Exit::failed;
}

}  // namespace rowcall
