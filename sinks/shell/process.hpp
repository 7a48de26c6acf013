#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "core/time.hpp"
#include "sinks/sink.hpp"

namespace rowcall::shell {

constexpr std::string_view default_search_path = "/usr/local/bin:/usr/bin:/bin";

struct Invocation {
  std::filesystem::path program;
  std::vector<const char*> arguments;    // The first is the program's name.
  std::vector<const char*> environment;  // NAME=VALUE
  std::filesystem::path directory;
  std::string input;
  bool keeps_output = false;             // Its stdout becomes Outcome::answer.
  std::span<const long> unreachable_on;  // The exit codes that tell of an outage.
  // If there is one, it is asked often, and ends the command as a time-out does. Such a command also dies
  // with the agent.
  std::function<bool()> is_unwanted;
};

// The file that a command's first word names, looked for in `search_path` unless it holds a slash.
// Throws Error if there is none that can be run.
std::filesystem::path find_program(const std::string& name, std::string_view search_path);

// Runs it in a process group of its own, which a time-out ends. Throws Error if it cannot be started,
// unless that is for a shortage.
Outcome run(Invocation invocation, Duration timeout);

}  // namespace rowcall::shell
