#pragma once

#include <string>

#include "core/settings/secret_source.hpp"

namespace rowcall::shell {

// A RunSecretCommand.
std::string run_secret_command(const SecretCommand& command, Duration patience);

}  // namespace rowcall::shell
