#include <fmt/core.h>

#include "agent/commands/command.hpp"
#include "agent/state/backup.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

Exit backup_command(const Arguments& arguments) {
  const std::string& target = arguments.operands[0];
  if (target.empty() || target == "-") throw ExitError(Exit::usage, "backup needs the name of a file");
  const Config config = arguments.config(Secrets::unused);
  if (config.state_schema) {
    throw ExitError(Exit::usage, state::describe_state(config) + " is no file",
                    fmt::format("back it up with `pg_dump --schema='{}'`, which works while the agents run",
                                config.state_schema->schema.quoted()));
  }
  if (!state::Store::exists(config)) throw Error(state::describe_state(config) + " does not exist");
  state::back_up(config.state, target);
  fmt::print("{} is backed up to {}\n", state::describe_state(config), target);
  return Exit::ok;
}

}  // namespace rowcall
