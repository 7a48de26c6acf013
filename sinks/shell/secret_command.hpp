#pragma once

#include <string>

#include "core/settings/secret_source.hpp"

namespace rowcall::shell {

// A RunSecretCommand.
std::string run_secret_command(const SecretCommand& command, Duration patience);

// The agent has been asked to stop. Its last steps may need a secret, so each command still gets a moment.
void hurry_secret_commands();
// Ends those that are running, with their children, and waits for that. For the process's last moment.
void end_secret_commands();

}  // namespace rowcall::shell
