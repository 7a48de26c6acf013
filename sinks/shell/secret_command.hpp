#pragma once

#include <optional>
#include <string>

#include "core/settings/secret_source.hpp"

namespace rowcall::shell {

// One fetch of a secret, by a command or otherwise, which a stop of the agent cuts short.
class SecretFetch {
 public:
  // Throws Error.
  SecretFetch();
  SecretFetch(const SecretFetch&) = delete;
  ~SecretFetch();

  // To be asked now and then.
  bool is_unwanted();

 private:
  std::optional<Stopwatch::time_point> hurried_;
};

// A RunSecretCommand.
std::string run_secret_command(const SecretCommand& command, Duration patience);

// The agent has been asked to stop. Its last steps may need a secret, so each fetch still gets a moment.
void hurry_secret_fetches();
// Ends those that are running, with their children, and waits for that. For the process's last moment.
void end_secret_fetches();

}  // namespace rowcall::shell
