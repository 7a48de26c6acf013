#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "agent/state/sqlite.hpp"

namespace rowcall::state {

// A transaction of the agent's own, as it concerns one table of one job.
struct OwnWrite {
  std::int64_t xid = 0;  // With its epoch; a row's xmin is the low 32 bits.
  std::string era;       // The history of the server in which that id means this transaction.
  std::vector<std::string> chain;
  bool complete = false;  // Each row that it wrote and that has no WrittenRow is a new one.
};

// What a row was before such a transaction.
struct WrittenRow {
  std::string key;
  std::string earlier;  // A digest. Empty if there was no row, or none within the job's `where`.
  std::uint32_t earlier_xmin = 0;
  bool deleted = false;
};

// A row whose event led to such a transaction.
struct CauseRow {
  std::string key;
  std::string key_json;
  std::string digest;
  std::uint64_t epoch = 0;  // Of the event's id.
};

// What is known of the agent's writes to one table of one job. Changes need a transaction.
class Writes {
 public:
  Writes(Sqlite& state, std::int64_t table) : state_(state), table_(table) {}

  void add(const OwnWrite& write, const std::vector<WrittenRow>& rows);
  void remove(std::int64_t xid);
  bool has_any();
  std::optional<OwnWrite> find(std::uint32_t xmin);
  std::optional<WrittenRow> row(std::uint32_t xmin, const std::string& key);

  bool has_deletions();
  // The latest transaction that deleted this row.
  std::optional<std::uint32_t> deleter_of(const std::string& key);
  void forget_deletions_of(const std::string& key);

  void add_cause(const CauseRow& row);
  bool was_cause(const std::string& key, const std::string& digest);
  // The `key_json` of each, the latest first.
  std::vector<std::string> latest_causes(int most);

  void drop_older_than(Time limit);

 private:
  Sqlite& state_;
  std::int64_t table_;
};

// Nothing until the job has been registered with that table.
std::optional<std::int64_t> find_table(Sqlite& state, const std::string& job, const std::string& table);

}  // namespace rowcall::state
