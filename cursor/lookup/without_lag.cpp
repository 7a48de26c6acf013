#include "cursor/lookup/without_lag.hpp"

#include "cursor/read/read_proof.hpp"

namespace rowcall {

LastRead last_saved_read(const TableSpec& spec, std::string table) {
  return [&spec, table = std::move(table)] {
    return spec.recall && !table.empty() ? spec.recall(table) : TableMemory();
  };
}

pg::Rows read_without_lag(pg::Connection& connection, const LastRead& last_read, const pg::Sql& statement,
                          const pg::ReadOptions& options) {
  // It is asked first, since a standby may catch up during the read. Not every server tells its place in the
  // log.
  const auto server_sql = [](bool with_wal) {
    return pg::Sql(
               "SELECT pg_catalog.pg_is_in_recovery(), pg_catalog.pg_snapshot_xmin(s), "
               "pg_catalog.pg_snapshot_xmax(s), ")
           << (with_wal ? pg::Literal("(pg_catalog.pg_last_wal_replay_lsn() - '0/0')::int8")
                        : pg::Literal("NULL"))
           << " FROM pg_catalog.pg_current_snapshot() s";
  };
  std::optional<TableMemory> read;
  for (int tries = 0; tries < ReadProof::tries_for_a_server; ++tries) {
    const std::vector<pg::Rows> answers =
        pg::read_all(connection, {server_sql(read && read->wal), statement}, options);
    const pg::Rows& server = answers[0];
    if (!server.flag(0, 0) || !last_read) return answers[1];
    if (!read) read = last_read();
    const bool has_log = read->wal ? !server.is_null(0, 3) && server.integer(0, 3) >= read->wal
                                   : server.integer(0, 2) >= read->xmax;
    if (has_log || server.integer(0, 1) >= read->xmax) return answers[1];
  }
  throw pg::Failure(pg::Failure::Kind::unreachable,
                    "the server is a standby that is behind what the job has already read");
}

}  // namespace rowcall
