#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/pg/connection.hpp"
#include "sinks/sink.hpp"

namespace rowcall::writing {

// The settings that the sql and lua sinks share.
struct Destination {
  std::string sink;
  Place place;
  pg::Database database;  // Its `timeout` is no longer than the sink's.
  std::optional<pg::QualifiedName> receipts;
  Duration timeout{};
  std::size_t concurrency = 1;

  static Destination parse(const SinkInput& input);

  Problem problem(const Place& where, std::string_view message, std::string hint = {}) const;
  // Checks the connection and the receipts, then lets `more` add the sink's own problems.
  std::vector<Problem> check(const std::function<void(pg::Connection&, std::vector<Problem>&)>& more) const;
};

// The keys that a Destination reads, and a type's own.
SettingKeys writing_keys(const SettingKeys& own);

// What the server has against a statement's names, types or rights. It is planned, not run.
std::optional<pg::Failure> planning_failure(pg::Connection& connection, const pg::Sql& statement);

// The GRANT that lets the connection's role read and write the table.
std::string full_grant(pg::Connection& connection, const pg::QualifiedName& table);

}  // namespace rowcall::writing
