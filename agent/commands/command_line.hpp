#pragma once

#include <string>
#include <vector>

#include "agent/commands/command.hpp"

namespace rowcall {

// Runs what the words after the program's name ask for. Wrong usage throws ExitError.
Exit run_command_line(std::vector<std::string> words);

}  // namespace rowcall
