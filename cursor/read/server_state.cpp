#include "cursor/read/server_state.hpp"

#include <array>

namespace rowcall {
namespace {

enum Optional : std::size_t {
  system_id,
  timeline_id,
  wal_written,
  wal_replayed,
  last_replay,
  checkpoint,
  stats_reset
};

constexpr std::array<pg::Literal, 7> optional_sql{
    "(pg_catalog.pg_control_system()).system_identifier",
    // The timeline in the control file follows a promotion only at the next checkpoint.
    "CASE WHEN pg_catalog.pg_is_in_recovery() THEN (pg_catalog.pg_control_checkpoint()).timeline_id ELSE "
    "('x' || left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_insert_lsn()), 8))::bit(32)::int END",
    // An asynchronous commit is visible before it is written, so only the place of insertion covers it.
    "CASE WHEN NOT pg_catalog.pg_is_in_recovery() THEN (pg_catalog.pg_current_wal_insert_lsn() - "
    "'0/0')::int8 END",
    // On a primary, this stays where its recovery ended.
    "(pg_catalog.pg_last_wal_replay_lsn() - '0/0')::int8",
    "CASE WHEN pg_catalog.pg_is_in_recovery() THEN pg_catalog.pg_last_xact_replay_timestamp() END",
    // Neon starts without a checkpoint.
    "nullif(((pg_catalog.pg_control_checkpoint()).checkpoint_lsn - '0/0')::int8, 0)",
    // Recovery resets all statistics, and a DBA hardly ever does.
    "(SELECT min(stats_reset) FROM (SELECT stats_reset FROM pg_catalog.pg_stat_archiver UNION ALL "
    "SELECT stats_reset FROM pg_catalog.pg_stat_bgwriter UNION ALL "
    "SELECT stats_reset FROM pg_catalog.pg_stat_slru) resets)",
};

// Between two pages of the log, the place of insertion is past the next one's header, which replay never is.
WalPosition wal_position(const pg::Rows& rows, int column) {
  if (rows.is_null(0, column)) return std::nullopt;
  const std::int64_t place = rows.integer(0, column);
  return place % 8192 == 24 ? place - 24 : place % (1 << 20) == 40 ? place - 40 : place;
}

// These classes are of connections, conflicts, shortages and the operator's interventions; the code is of a
// lock.
bool is_refusal(const pg::Failure& failure) {
  using enum pg::Cause;
  return failure.kind() == pg::Failure::Kind::refused && !failure.is_servers_trouble() &&
         !failure.is(conflict, locked);
}

}  // namespace

pg::Sql ServerReader::unless_refused(std::size_t expression) const {
  return pg::Sql((refused_ >> expression & 1U) != 0 ? pg::Literal("NULL") : optional_sql.at(expression));
}

pg::Sql ServerReader::columns() const {
  pg::Sql sql(
      "pg_catalog.pg_current_snapshot()::text, "
      "pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot()), "
      "pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot()), pg_catalog.pg_is_in_recovery(), "
      "pg_catalog.pg_postmaster_start_time()");
  for (const Optional each : {system_id, timeline_id, wal_written, wal_replayed})
    sql << ", " << unless_refused(each);
  return sql;
}

ServerState ServerReader::parse(const pg::Rows& rows) {
  const bool standby = rows.flag(0, 3);
  return {.system = rows.text(0, 5),
          .standby = standby,
          .xmin = rows.integer(0, 1),
          .xmax = rows.integer(0, 2),
          .wal = wal_position(rows, standby ? 8 : 7),
          .life = {rows.text(0, 4), rows.is_null(0, 6) ? 0 : rows.integer(0, 6), wal_position(rows, 8)}};
}

pg::Sql ServerReader::advance_columns() const {
  return pg::Sql(
             "pg_catalog.pg_postmaster_start_time(), "
             "pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot()), ")
         << unless_refused(wal_replayed);
}

bool ServerReader::advance(ServerState& server, const pg::Rows& rows) {
  if (rows.view(0, 0) != server.life.started) return false;
  if (!server.standby) return true;
  server.xmax = std::max(server.xmax, rows.integer(0, 1));
  server.wal = std::max(server.wal, wal_position(rows, 2));
  return true;
}

pg::Sql ServerReader::replay_time() const {
  return unless_refused(last_replay);
}

bool ServerReader::learn_from(const pg::Failure& failure, pg::Connection& connection) {
  if (!is_refusal(failure)) return false;
  unsigned refused = 0;
  for (std::size_t index = 0; index < optional_sql.size(); ++index) {
    try {
      pg::read(connection, pg::Sql("SELECT ") << optional_sql.at(index));
    } catch (const pg::Failure& own_failure) {
      if (!is_refusal(own_failure)) throw;
      refused |= 1U << index;
    }
  }
  refused_ |= refused;
  return refused != 0;
}

pg::Rows ServerReader::read(pg::Connection& connection, const std::function<pg::Sql()>& statement,
                            pg::Access access) {
  return read_all(connection, statement, {access})[0];
}

std::vector<pg::Rows> ServerReader::read_all(pg::Connection& connection,
                                             const std::function<pg::Sql()>& statement,
                                             const pg::ReadOptions& options) try {
  return pg::read_all(connection, {statement()}, options);
} catch (const pg::Failure& failure) {
  if (!learn_from(failure, connection)) throw;
  return pg::read_all(connection, {statement()}, options);
}

void ServerReader::read_details(pg::Connection& connection, ServerState& server) {
  const pg::Rows rows = read(connection, [&] {
    return pg::Sql("SELECT ") << unless_refused(checkpoint) << ", " << unless_refused(stats_reset);
  });
  server.checkpoint = wal_position(rows, 0);
  server.life.stats_reset = rows.text(0, 1);
}

}  // namespace rowcall
