#pragma once

#include <atomic>
#include <functional>

#include "core/pg/connection.hpp"
#include "cursor/read/readings.hpp"

namespace rowcall {

// Reads a ServerState. Managed servers refuse some of the functions for that, and a DBA may revoke them, so
// it learns which ones to do without. One serves all jobs of a database. It is thread-safe.
class ServerReader {
 public:
  static constexpr int column_count = 9;

  // These columns are for the start of a statement's select list, and parse() reads them from its first row.
  pg::Sql columns() const;
  static ServerState parse(const pg::Rows& rows);
  // These few are cheap enough for every read. advance() tells from them whether it came from this server,
  // and notes how far a standby has come.
  static constexpr int advance_column_count = 3;
  pg::Sql advance_columns() const;
  static bool advance(ServerState& server, const pg::Rows& rows);
  // Gives the time of the last commit that a standby has replayed, or NULL.
  pg::Sql replay_time() const;

  // Runs a statement that has those. If the server refuses one of them, the statement is made anew without
  // it.
  pg::Rows read(pg::Connection& connection, const std::function<pg::Sql()>& statement,
                pg::Access access = pg::Access::read);
  std::vector<pg::Rows> read_all(pg::Connection& connection, const std::function<pg::Sql()>& statement,
                                 const pg::ReadOptions& options);

  // Reading the statistics is costly before PostgreSQL 15, so polls do it only when the server has changed.
  void read_details(pg::Connection& connection, ServerState& server);

 private:
  bool learn_from(const pg::Failure& failure, pg::Connection& connection);
  pg::Sql unless_refused(std::size_t expression) const;

  std::atomic<unsigned> refused_ = 0;  // It has a bit for each expression.
};

}  // namespace rowcall
