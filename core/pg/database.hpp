#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/settings/problems.hpp"
#include "core/settings/secret.hpp"
#include "core/time.hpp"

namespace rowcall::pg {

struct HostChoice {
  // For each host, the options that narrow the connection string to it, in libpq's key=value form.
  std::vector<std::string> hosts;
  bool in_random_order = false;  // As `load_balance_hosts` asks.
};

class Login;

struct ConnectionString {
  Secret conninfo;  // In libpq's key=value form.
  bool has_password = false;
  // If there is one, connections go by it. The two members above are then as they were when the configuration
  // was read, and empty if a command gives the string.
  std::shared_ptr<Login> login;

  // Takes the libpq, URI, JDBC and Npgsql forms; an empty text leaves everything to the PG* variables.
  // A password is registered with hide(). Throws Error, whose message never quotes a value.
  static ConnectionString parse(std::string_view text);
  // Gives no hosts unless there are several and `target_session_attrs` is not set. The PG* variables and
  // service files count, so this may read files.
  HostChoice hosts_to_choose_from() const;
  ConnectionString with_password(const std::string& password) const;
  std::string without_password() const;
  // The options that pick the server and the database.
  std::string address() const;
  // With libpq's defaults, so this may read files.
  std::string database_name() const;
  // Whether both lead to one database, as one role.
  bool has_same_target(const ConnectionString& other) const;
  // Both are configured alike, and were the same when they were read.
  bool operator==(const ConnectionString& other) const;
};

// One [databases.NAME].
struct Database {
  std::string name;
  ConnectionString connection;
  Duration timeout = std::chrono::seconds(30);
  Place place;
  bool holds_state = false;
};

// The one that a job or sink means if it names none: the only one, or the only one beside the state's. Null
// if there is no such one.
const Database* default_database(const std::vector<Database>& databases);

// The `application_name` of a connection to a state begins with this.
constexpr std::string_view state_session_prefix = "rowcall state ";

}  // namespace rowcall::pg
