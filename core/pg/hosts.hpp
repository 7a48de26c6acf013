#pragma once

#include <atomic>
#include <memory>

#include "core/pg/link.hpp"
#include "core/pg/login.hpp"

// Choosing among the hosts of a connection string. libpq has no "prefer-primary", and waits out each dead
// host in turn, so every host gets a connection attempt of its own here. The choice is left to libpq if there
// is one host, or if `target_session_attrs` is set.
namespace rowcall::pg {

struct ChosenHost {
  std::unique_ptr<Link> link;
  bool is_fallback = false;  // It is a standby, taken because no primary answered.
  Login::Value login;        // What it has logged in with, if the database has a Login.
};

// Connects to the primary, or else to the first standby that answers. Throws Failure.
ChosenHost connect_to_best_host(const Database& database);

// For work that a standby cannot do.
Failure no_primary_failure(const Database& database);

// Asks every host each second, in the background, whether it is the primary. It ends when one is, or when
// nobody holds the search any more.
struct PrimarySearch {
  // All connections with the same connection string share one search.
  static std::shared_ptr<const PrimarySearch> join(const Database& database);

  std::atomic<bool> found = false;
};

}  // namespace rowcall::pg
