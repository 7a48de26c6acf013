#include "agent/state/writes.hpp"

#include "core/event/json.hpp"

namespace rowcall::state {

void Writes::add(const OwnWrite& write, const std::vector<WrittenRow>& rows) {
  const auto xmin = static_cast<std::uint32_t>(write.xid);
  const std::string chain = Json(Json::Array(write.chain.begin(), write.chain.end())).dump();
  remove(write.xid);
  // The job may have been forgotten meanwhile.
  if (state_.execute("INSERT INTO writes SELECT id, ?, ?, ?, ?, ?, ? FROM tables WHERE id = ?", xmin,
                     write.xid, write.era, chain, write.complete, now(), table_) == 0) {
    return;
  }
  for (const WrittenRow& row : rows) {
    state_.execute("INSERT INTO written_rows VALUES (?, ?, ?, ?, ?, ?)", table_, xmin, row.key, row.earlier,
                   row.earlier_xmin, row.deleted);
  }
}

void Writes::remove(std::int64_t xid) {
  state_.execute("DELETE FROM writes WHERE source = ? AND xmin = ?", table_, static_cast<std::uint32_t>(xid));
}

bool Writes::has_any() {
  return state_.integer("SELECT 1 FROM writes WHERE source = ?", table_).has_value();
}

std::optional<OwnWrite> Writes::find(std::uint32_t xmin) {
  auto found = state_.query("SELECT xid, era, chain, complete FROM writes WHERE source = ? AND xmin = ?",
                            table_, xmin);
  if (!found.next()) return std::nullopt;
  OwnWrite write{.xid = found.integer(0), .era = found.text(1), .complete = found.integer(3) != 0};
  const Json chain = Json::parse(found.view(2));
  for (const Json& job : chain.items()) write.chain.push_back(job.as_string());
  return write;
}

std::optional<WrittenRow> Writes::row(std::uint32_t xmin, const std::string& key) {
  auto found = state_.query(
      "SELECT earlier, earlier_xmin, deleted FROM written_rows WHERE source = ? AND xmin = ? AND key = ?",
      table_, xmin, key);
  if (!found.next()) return std::nullopt;
  return WrittenRow{key, found.text(0), static_cast<std::uint32_t>(found.integer(1)), found.integer(2) != 0};
}

bool Writes::has_deletions() {
  return state_
      .integer("SELECT 1 FROM written_rows INDEXED BY deleted_rows WHERE source = ? AND deleted", table_)
      .has_value();
}

std::optional<std::uint32_t> Writes::deleter_of(const std::string& key) {
  return state_.integer(
      "SELECT xmin FROM written_rows r INDEXED BY deleted_rows CROSS JOIN writes w USING (source, xmin) "
      "WHERE r.source = ? AND r.key = ? AND deleted ORDER BY w.xid DESC",
      table_, key);
}

void Writes::forget_deletions_of(const std::string& key) {
  state_.execute("DELETE FROM written_rows INDEXED BY deleted_rows WHERE source = ? AND key = ? AND deleted",
                 table_, key);
}

void Writes::add_cause(const CauseRow& row) {
  state_.execute("INSERT OR REPLACE INTO cause_rows SELECT id, ?, ?, ?, ?, ? FROM tables WHERE id = ?",
                 row.key, row.key_json, row.digest, static_cast<std::int64_t>(row.epoch), now(), table_);
}

// After a reset, which changes the high half of the epoch, the job is meant to see its rows again.
bool Writes::was_cause(const std::string& key, const std::string& digest) {
  return state_
      .integer(
          "SELECT 1 FROM cause_rows c JOIN tables t ON t.id = c.source JOIN jobs j ON j.id = t.job "
          "WHERE c.source = ? AND c.key = ? AND c.digest = ? AND c.epoch >> 32 = j.epoch >> 32",
          table_, key, digest)
      .has_value();
}

std::vector<std::string> Writes::latest_causes(int most) {
  std::vector<std::string> keys;
  for (auto rows = state_.query("SELECT key_json FROM cause_rows WHERE source = ? ORDER BY time DESC LIMIT ?",
                                table_, most);
       rows.next();) {
    keys.push_back(rows.text(0));
  }
  return keys;
}

void Writes::drop_older_than(Time limit) {
  // A cause must outlast the round of a loop, in which every job waits for its next poll.
  constexpr int causes_always_kept = 10'000;
  state_.execute("DELETE FROM writes WHERE source = ? AND time < ?", table_, limit);
  state_.execute(
      "DELETE FROM cause_rows WHERE source = ?1 AND time < min(?2, "
      "(SELECT time FROM cause_rows WHERE source = ?1 ORDER BY time DESC LIMIT 1 OFFSET ?3))",
      table_, limit, causes_always_kept);
}

std::optional<std::int64_t> find_table(Sqlite& state, const std::string& job, const std::string& table) {
  return state.integer(
      "SELECT t.id FROM tables t JOIN jobs j ON j.id = t.job WHERE j.name = ? AND t.name = ?", job, table);
}

}  // namespace rowcall::state
