#pragma once

#include <string>
#include <vector>

#include "agent/commands/command.hpp"

namespace rowcall {

struct OptionEntry {
  std::string name;
  std::string value;  // What its value is called in the help; empty for a flag.
  std::string help;
  bool repeats = false;
};

struct CommandEntry {
  std::string name;
  Exit (*run)(const Arguments&);
  std::vector<std::string> operands;  // All are required. The last may be repeated if it ends in "...".
  std::string summary;
  std::vector<OptionEntry> options;
  std::vector<std::string> one_of;  // Exactly one of these options is required.
};

// Every command, in the order of the help.
const std::vector<CommandEntry>& command_table();

}  // namespace rowcall
