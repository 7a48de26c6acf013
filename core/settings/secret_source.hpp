#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "core/settings/secret.hpp"
#include "core/time.hpp"

namespace rowcall {

// Where a secret comes from, and so how it changes while the agent runs. Thread-safe.
class SecretSource {
 public:
  struct Version {
    Secret secret;
    Hiding hiding;
  };
  // Two are the same pointer as long as the secret has not changed.
  using Value = std::shared_ptr<const Version>;

  struct Fetched {
    std::string text;
    Time renew_at = Time::max();
    Time good_until;  // Up to then, it serves on if its renewal fails.
  };
  // Throws Error. It registers with hide() what is secret in the text.
  using Fetch = std::function<Fetched(Duration patience)>;

  static std::shared_ptr<SecretSource> fixed(Secret secret);
  // Throws Error if the file cannot be read now. If it cannot later, the last value stays.
  static std::shared_ptr<SecretSource> file(const std::filesystem::path& path, const std::string& prefix);
  // It is first fetched when it is used. A failure is remembered for a moment, and not tried again meanwhile.
  static std::shared_ptr<SecretSource> fetched(Fetch fetch);

  virtual ~SecretSource() = default;

  // This never waits. It is null before the first fetch.
  virtual Value last() const = 0;
  // Reads or fetches it again, if it may have changed. Throws Error.
  virtual Value current(Duration /*patience*/) { return last(); }
  // A login with this value has failed.
  virtual void note_refused(const Value& /*value*/) {}
  virtual bool can_change() const { return true; }
  // Whether current() may have to wait for a program or a server.
  virtual bool is_fetched() const { return false; }
  virtual bool is_due() const { return false; }

  // Equal for two sources that are configured alike. It is not for messages, since it may hold a secret.
  std::string identity;
};

// The text of a secret's file, without carriage returns and final line breaks. Throws Error.
std::string read_secret_file(const std::filesystem::path& file);

// A program that prints a secret.
struct SecretCommand {
  std::vector<std::string> words;
  std::filesystem::path directory;
  std::vector<std::string> environment;  // NAME=VALUE
};

// Gives what it has printed. Throws Error, which quotes nothing of that.
using RunSecretCommand = std::string (*)(const SecretCommand& command, Duration patience);

// Gives the variable's value, which no secret's command inherits from now on. Throws Error.
std::string read_secret_variable(const std::string& name);
// The agent's environment, without those variables and without what is meant for the agent alone.
std::vector<std::string> environment_for_secret_command();

}  // namespace rowcall
