#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What the store keeps of the agent's own writes to watched tables. agent/loops/ explains their use.
namespace rowcall::state {

// A transaction of the agent's own, as it concerns one table of one job.
struct OwnWrite {
  std::int64_t xid = 0;  // With its epoch; a row's xmin is the low 32 bits.
  std::string era;       // The stretch of the server's life in which that id means this transaction.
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

// All that is saved about one transaction.
struct WriteRecord {
  struct OfTable {
    std::int64_t table = 0;
    OwnWrite write;
    std::vector<WrittenRow> rows;
  };

  std::vector<OfTable> tables;
  std::vector<std::pair<std::int64_t, CauseRow>> causes;  // Each with the id of its table.
};

struct RowVersion {
  std::string key;
  std::uint32_t xmin = 0;
};

// The agent's transaction that made a version of a row.
struct FoundWrite {
  OwnWrite write;
  std::optional<WrittenRow> row;
  bool earlier_was_cause = false;  // The version that it replaced has led to a write since the last reset.
};

class Engine;

// What a sink saves before it commits. A job reads it through its JobStore.
class OwnWrites {
 public:
  explicit OwnWrites(Engine& state) : state_(state) {}

  // A power cut may lose a record, which only makes the write count as anyone's.
  void save(const WriteRecord& record);
  void withdraw(const WriteRecord& record);
  // The `key_json` of each, the latest first.
  std::vector<std::string> latest_causes(std::int64_t table, int most);

 private:
  Engine& state_;
};

}  // namespace rowcall::state
