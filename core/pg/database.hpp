#pragma once

#include <string>
#include <string_view>

#include "core/settings/problems.hpp"
#include "core/settings/secret.hpp"
#include "core/time.hpp"

namespace rowcall::pg {

struct ConnectionString {
  Secret conninfo;  // In libpq's key=value form.
  bool has_password = false;

  // Takes the libpq, URI and Npgsql forms; an empty text leaves everything to the PG* variables.
  // A password is registered with hide(). Throws Error, whose message never quotes a value.
  static ConnectionString parse(std::string_view text);
  bool operator==(const ConnectionString&) const = default;
};

// One [databases.NAME].
struct Database {
  std::string name;
  ConnectionString connection;
  Duration timeout = std::chrono::seconds(30);
  Place place;
};

}  // namespace rowcall::pg
