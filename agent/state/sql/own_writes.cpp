#include "agent/state/sql/backend.hpp"

// PostgreSQL keeps the column name `xmin` for itself.
namespace rowcall::state {
namespace {

void remove_write(Engine& state, const WriteRecord::OfTable& entry) {
  state.execute("DELETE FROM writes WHERE source = ? AND {|row_}xmin = ?", entry.table,
                static_cast<std::uint32_t>(entry.write.xid));
}

}  // namespace

void OwnWrites::save(const WriteRecord& record) {
  Transaction transaction(state_, no_job);
  for (const auto& entry : record.tables) {
    const OwnWrite& write = entry.write;
    const auto xmin = static_cast<std::uint32_t>(write.xid);
    const std::string chain = Json(Json::Array(write.chain.begin(), write.chain.end())).dump();
    remove_write(state_, entry);
    // The job may have been forgotten meanwhile.
    if (state_.changes("INSERT INTO writes SELECT id, ?, ?, ?, ?, ?, ? FROM tables WHERE id = ?", xmin,
                       write.xid, write.era, chain, write.complete, now(), entry.table) == 0) {
      continue;
    }
    for (const WrittenRow& row : entry.rows) {
      state_.execute("INSERT INTO written_rows VALUES (?, ?, ?, ?, ?, ?)", entry.table, xmin, row.key,
                     row.earlier, row.earlier_xmin, row.deleted);
    }
  }
  for (const auto& [table, row] : record.causes) {
    state_.execute(
        "INSERT INTO cause_rows SELECT id, ?1, ?2, ?3, ?4, ?5 FROM tables WHERE id = ?6 "
        "ON CONFLICT (source, hashed(key)) DO UPDATE SET key_json = ?2, digest = ?3, epoch = ?4, time = ?5",
        row.key, row.key_json, row.digest, static_cast<std::int64_t>(row.epoch), now(), table);
  }
  transaction.commit();
}

void OwnWrites::withdraw(const WriteRecord& record) {
  Transaction transaction(state_, no_job);
  for (const auto& entry : record.tables) remove_write(state_, entry);
  transaction.commit();
}

std::vector<std::string> OwnWrites::latest_causes(std::int64_t table, int most) {
  std::vector<std::string> keys;
  for (auto rows = state_.query("SELECT key_json FROM cause_rows WHERE source = ? ORDER BY time DESC LIMIT ?",
                                table, most);
       rows.next();) {
    keys.push_back(rows.text(0));
  }
  return keys;
}

bool JobStore::has_own_writes(std::int64_t table) {
  return state_.integer("SELECT 1 FROM writes WHERE source = ? LIMIT 1", table).has_value();
}

std::map<std::string, std::uint32_t> JobStore::deleters_of(std::int64_t table,
                                                           const std::vector<std::string>& keys) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  std::map<std::string, std::uint32_t> deleters;
  if (!state_.integer(
          "SELECT 1 FROM written_rows {INDEXED BY deleted_rows|} WHERE source = ? AND deleted{| = 1} LIMIT 1",
          table))
    return deleters;
  const auto ask = [&](const std::string& key) {
    return state_.query(
        "SELECT {|row_}xmin FROM written_rows r {INDEXED BY deleted_rows CROSS|} "
        "JOIN writes w USING (source, {|row_}xmin) "
        "WHERE r.source = ? AND hashed(r.key) = hashed(?) AND deleted{| = 1} ORDER BY w.xid DESC LIMIT 1",
        table, key);
  };
  state_.query_each(keys, ask, [&](const std::string& key, Query& row) {
    if (row.next()) deleters.emplace(key, row.integer(0));
  });
  return deleters;
}

std::vector<std::optional<FoundWrite>> JobStore::writers_of(std::int64_t table,
                                                            const std::vector<RowVersion>& rows) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  std::vector<std::optional<FoundWrite>> writers;
  // After a reset, which changes the high half of the epoch, the job is meant to see its rows again.
  const auto ask = [&](const RowVersion& version) {
    return state_.query(
        "SELECT xid, era, chain, complete, earlier, earlier_xmin, deleted, "
        "EXISTS (SELECT 1 FROM cause_rows c WHERE c.source = ?1 AND hashed(c.key) = hashed(?3) "
        "AND digest = earlier AND epoch >> 32 = (SELECT j.epoch >> 32 FROM jobs j WHERE id = ?4)) "
        "FROM writes w LEFT JOIN written_rows r ON r.source = ?1 AND r.{|row_}xmin = ?2 "
        "AND hashed(r.key) = hashed(?3) WHERE w.source = ?1 AND w.{|row_}xmin = ?2",
        table, version.xmin, version.key, job_);
  };
  state_.query_each(rows, ask, [&](const RowVersion& version, Query& row) {
    std::optional<FoundWrite>& found = writers.emplace_back();
    if (!row.next()) return;
    found = {.write = {row.integer(0), row.text(1), {}, row.integer(3) != 0},
             .earlier_was_cause = row.integer(7) != 0};
    const Json chain = Json::parse(row.view(2));
    for (const Json& job : chain.items()) found->write.chain.push_back(job.as_string());
    if (!row.is_null(4))
      found->row = {version.key, row.text(4), static_cast<std::uint32_t>(row.integer(5)),
                    row.integer(6) != 0};
  });
  return writers;
}

void JobStore::drop_writes_before(std::int64_t table, Time limit) {
  // A cause must outlast the round of a loop, in which every job waits for its next poll.
  constexpr int causes_always_kept = 10'000;
  Transaction transaction(state_, Scope::of_job(job_));
  require_ownership();
  state_.execute("DELETE FROM writes WHERE source = ? AND time < ?", table, limit);
  state_.execute(
      "DELETE FROM cause_rows WHERE source = ?1 AND time < ?2 AND time < "
      "(SELECT time FROM cause_rows WHERE source = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?3)",
      table, limit, causes_always_kept);
  transaction.commit();
}

}  // namespace rowcall::state
