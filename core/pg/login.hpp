#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "core/pg/database.hpp"
#include "core/settings/secret_source.hpp"

namespace rowcall::pg {

// A database's `connection` and `password`, which may change while the agent runs. All copies of a Database
// share it. Thread-safe.
class Login {
 public:
  struct Version {
    SecretSource::Value written;
    SecretSource::Value password;  // Null without one.
    ConnectionString connection;   // With that password, and without a login.
    std::string without_password;
    std::string database_name;
    Hiding hiding;
  };
  using Value = std::shared_ptr<const Version>;

  // `password` may be null.
  Login(std::shared_ptr<SecretSource> connection, std::shared_ptr<SecretSource> password)
      : sources_{std::move(connection), std::move(password)} {}

  // What a new connection uses. Throws Error.
  Value current(Duration patience);
  // As of the last connection. Only without one is a command waited for. Throws Error.
  std::string database_name(Duration patience);
  void note_refused(const Version& used);
  // Whether a connection that was made with this should be closed, since another server, database or role may
  // be meant by now. A new password is no reason. This never waits for a command.
  bool is_outdated(const Version& used);

  // From now on, a string that names another server or database is not taken.
  void keep_address();
  // Goes by the other's secrets from now on.
  void adopt(const Login& other);

  bool is_fetched() const { return sources().connection->is_fetched(); }
  // Equal for two that are configured alike.
  std::string identity() const;
  std::string identity_of_connection() const { return sources().connection->identity; }

 private:
  struct Sources {
    std::shared_ptr<SecretSource> connection;
    std::shared_ptr<SecretSource> password;
  };

  Sources sources() const;
  Value version_of(SecretSource::Value written, SecretSource::Value password);

  mutable std::mutex mutex_;
  Sources sources_;
  Value latest_;
  Stopwatch::time_point looked_;
  bool keeps_address_ = false;
  SecretSource::Value refused_move_;
};

}  // namespace rowcall::pg
