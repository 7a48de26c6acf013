#include "agent/state/sqlite/backend.hpp"

namespace rowcall::state {
namespace {

void remove_write(Sqlite& state, const WriteRecord::OfTable& entry) {
  state.execute("DELETE FROM writes WHERE source = ? AND xmin = ?", entry.table,
                static_cast<std::uint32_t>(entry.write.xid));
}

}  // namespace

void SqliteStore::record_write(const WriteRecord& record) {
  Transaction transaction(*file_);
  for (const auto& entry : record.tables) {
    const OwnWrite& write = entry.write;
    const auto xmin = static_cast<std::uint32_t>(write.xid);
    const std::string chain = Json(Json::Array(write.chain.begin(), write.chain.end())).dump();
    remove_write(*file_, entry);
    // The job may have been forgotten meanwhile.
    if (file_->execute("INSERT INTO writes SELECT id, ?, ?, ?, ?, ?, ? FROM tables WHERE id = ?", xmin,
                       write.xid, write.era, chain, write.complete, now(), entry.table) == 0) {
      continue;
    }
    for (const WrittenRow& row : entry.rows) {
      file_->execute("INSERT INTO written_rows VALUES (?, ?, ?, ?, ?, ?)", entry.table, xmin, row.key,
                     row.earlier, row.earlier_xmin, row.deleted);
    }
  }
  for (const auto& [table, row] : record.causes) {
    file_->execute("INSERT OR REPLACE INTO cause_rows SELECT id, ?, ?, ?, ?, ? FROM tables WHERE id = ?",
                   row.key, row.key_json, row.digest, static_cast<std::int64_t>(row.epoch), now(), table);
  }
  transaction.commit();
}

void SqliteStore::withdraw_write(const WriteRecord& record) {
  Transaction transaction(*file_);
  for (const auto& entry : record.tables) remove_write(*file_, entry);
  transaction.commit();
}

std::vector<std::string> SqliteStore::latest_causes(std::int64_t table, int most) {
  std::vector<std::string> keys;
  for (auto rows = file_->query("SELECT key_json FROM cause_rows WHERE source = ? ORDER BY time DESC LIMIT ?",
                                table, most);
       rows.next();) {
    keys.push_back(rows.text(0));
  }
  return keys;
}

bool SqliteJobStore::has_own_writes(std::int64_t table) {
  return state_.integer("SELECT 1 FROM writes WHERE source = ?", table).has_value();
}

std::map<std::string, std::uint32_t> SqliteJobStore::deleters_of(std::int64_t table,
                                                                 const std::vector<std::string>& keys) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  std::map<std::string, std::uint32_t> deleters;
  if (!state_.integer("SELECT 1 FROM written_rows INDEXED BY deleted_rows WHERE source = ? AND deleted",
                      table))
    return deleters;
  for (const std::string& key : keys) {
    const auto xmin = state_.integer(
        "SELECT xmin FROM written_rows r INDEXED BY deleted_rows CROSS JOIN writes w USING (source, xmin) "
        "WHERE r.source = ? AND r.key = ? AND deleted ORDER BY w.xid DESC",
        table, key);
    if (xmin) deleters.emplace(key, *xmin);
  }
  return deleters;
}

std::vector<std::optional<FoundWrite>> SqliteJobStore::writers_of(std::int64_t table,
                                                                  const std::vector<RowVersion>& rows) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  std::vector<std::optional<FoundWrite>> writers;
  for (const auto& [key, xmin] : rows) {
    // After a reset, which changes the high half of the epoch, the job is meant to see its rows again.
    auto row = state_.query(
        "SELECT xid, era, chain, complete, earlier, earlier_xmin, deleted, EXISTS (SELECT 1 FROM cause_rows "
        "c "
        "WHERE c.source = ?1 AND c.key = ?3 AND digest = earlier "
        "AND epoch >> 32 = (SELECT j.epoch >> 32 FROM jobs j WHERE id = ?4)) "
        "FROM writes w LEFT JOIN written_rows r ON r.source = ?1 AND r.xmin = ?2 AND r.key = ?3 "
        "WHERE w.source = ?1 AND w.xmin = ?2",
        table, xmin, key, job_);
    std::optional<FoundWrite>& found = writers.emplace_back();
    if (!row.next()) continue;
    found = {.write = {row.integer(0), row.text(1), {}, row.integer(3) != 0},
             .earlier_was_cause = row.integer(7) != 0};
    const Json chain = Json::parse(row.view(2));
    for (const Json& job : chain.items()) found->write.chain.push_back(job.as_string());
    if (!row.is_null(4))
      found->row = {key, row.text(4), static_cast<std::uint32_t>(row.integer(5)), row.integer(6) != 0};
  }
  return writers;
}

void SqliteJobStore::drop_writes_before(std::int64_t table, Time limit) {
  // A cause must outlast the round of a loop, in which every job waits for its next poll.
  constexpr int causes_always_kept = 10'000;
  Transaction transaction(state_);
  require_ownership();
  state_.execute("DELETE FROM writes WHERE source = ? AND time < ?", table, limit);
  state_.execute(
      "DELETE FROM cause_rows WHERE source = ?1 AND time < min(?2, "
      "(SELECT time FROM cause_rows WHERE source = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?3))",
      table, limit, causes_always_kept);
  transaction.commit();
}

}  // namespace rowcall::state
