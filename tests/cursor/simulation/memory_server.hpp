#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "cursor/read/readings.hpp"

namespace rowcall::simulation {

// One version of a row of t(id, ts, w, version), which a migration may give a column x.
struct Row {
  std::int64_t id = 0;
  std::int64_t ts = 0;  // In seconds, so that rows are often tied.
  int w = 0;            // A `where` is a digit, which w must be below.
  int version = 0;      // No other version of any row has this number.
  int birth = 0;        // This is the number of the row's first version.
  std::int64_t xmin = 0;
  int x = 0;              // Zero is NULL, and a default is negative.
  int version_shown = 0;  // If this is set, the last writes were of x alone, which has their number.

  bool passes(const std::string& where) const { return where.empty() || w < where[0] - '0'; }
};

using Rows = std::map<std::int64_t, Row>;

// A primary with one table.
struct MemoryServer {
  struct Transaction {
    std::int64_t began = 0;  // Its now().
    std::int64_t xid = 0;    // It has none before its first write.
    std::map<std::int64_t, std::optional<Row>> writes;
  };

  // What a crash or a failover may fall back to.
  struct Disk {
    Rows rows;
    std::int64_t sequence = 100;
    std::int64_t next_xid = 1000;
    std::int64_t xmax = 1000;  // Every transaction that has ended is below this.
    std::int64_t wal = 1;
    std::int64_t writes = 0;
    CountedWrites counted;
  };

  Disk disk;
  std::map<int, Transaction> open;  // By virtual id.
  ServerLife life{"started 0", 1, {}, "reset 0"};
  WalPosition checkpoint = 1;
  Time clock{std::chrono::seconds(1000)};
  std::int64_t reported_writes = 0;  // The statistics have counted this many, which may be none at all.
  // The catalog.
  bool has_random_keys = false;
  bool has_birthmarks = false;
  int catalog_version = 0;
  int columns_version = 0;
  Storage storage{"system", 1, 1};
  std::int64_t files = 1;
  std::vector<std::int64_t> definers{1};  // The newest is first.
  struct AddedColumn {
    std::string name = "x";
    FirstValue first_value;
    std::int64_t definer = 0;
  };
  std::optional<AddedColumn> x;

  std::int64_t seconds() const { return clock.time_since_epoch().count() / 1000; }
  bool is_locked(std::int64_t id) const {
    return std::ranges::any_of(open, [&](const auto& each) { return each.second.writes.contains(id); });
  }

  void write(Transaction& transaction, std::int64_t id, std::optional<Row> row) {
    if (transaction.xid == 0) transaction.xid = disk.next_xid++;
    if (row) row->xmin = transaction.xid;
    transaction.writes[id] = row;
    ++disk.wal;
  }

  void end(int id, bool commits) {
    const Transaction ended = open.extract(id).mapped();
    disk.xmax = std::max(disk.xmax, ended.xid + 1);
    if (!commits || ended.xid == 0) return;
    for (const auto& [key, row] : ended.writes) {
      const bool was_there = disk.rows.erase(key) > 0;
      if (row) ++(was_there ? disk.counted.updates : disk.counted.inserts);
      if (row) disk.rows[key] = *row;
      ++disk.writes;
    }
    ++disk.wal;
  }

  // A migration has the table to itself. Gives its transaction's id.
  std::int64_t alter() {
    ++catalog_version;
    ++columns_version;
    ++disk.wal;
    definers.insert(definers.begin(), disk.next_xid++);
    disk.xmax = disk.next_xid;
    return definers[0];
  }

  void rewrite() {
    const std::int64_t xid = alter();
    for (auto& [id, row] : disk.rows) row.xmin = xid;
    ++files;
  }

  // A frozen row keeps its xmin, which after a wraparound may be any id, even one of the future.
  void freeze(std::int64_t id, std::int64_t xmin) { disk.rows.at(id).xmin = xmin; }

  void restart(const std::optional<Disk>& recovered, bool is_promoted) {
    open.clear();
    if (recovered) disk = *recovered;
    disk.xmax = disk.next_xid;
    const std::string time = std::to_string(clock.time_since_epoch().count());
    life = {"started " + time, life.timeline + (is_promoted ? 1 : 0), {}, life.stats_reset};
    if (recovered) life = {life.started, life.timeline, disk.wal, fmt::format("reset {:0>9}", time)};
    checkpoint = ++disk.wal;
  }

  Uncommitted uncommitted() const {
    Uncommitted found{disk.xmax};
    for (const auto& [id, transaction] : open) {
      if (transaction.xid != 0 && transaction.xid < disk.xmax) found.open.push_back(transaction.xid);
    }
    return found;
  }

  std::string snapshot() const {
    std::string text = std::to_string(disk.xmax);
    for (const std::int64_t xid : uncommitted().open) text += "," + std::to_string(xid);
    return text;
  }

  ServerState state() const {
    ServerState server{storage.system, false, disk.xmax, disk.xmax, disk.wal, life};
    for (const std::int64_t xid : uncommitted().open) server.xmin = std::min(server.xmin, xid);
    server.life.stats_reset.clear();
    return server;
  }
};

}  // namespace rowcall::simulation
