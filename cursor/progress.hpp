#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/error.hpp"
#include "cursor/ledger.hpp"
#include "cursor/position.hpp"

namespace rowcall {

// What was saved for a table does not hold together.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& how)
      : Error("the saved cursor is damaged: " + how,
              "restore the state file from a backup, or move the cursor with `rowcall reset`") {}
};

// What a job was registered on. A cursor means nothing anywhere else.
struct Source {
  std::string database_setting;  // Its name in the configuration.
  std::string database;
  std::string system;  // The cluster's identifier.
  std::string table;
  std::string cursor;
  std::string cursor_type;
  std::vector<std::string> key;
};

// What shows that a sequence was set back.
struct Lineage {
  std::string identity;  // Changes with a restore, a failover or an altered sequence.
  std::string top_xmin;  // Of a row at `top`; both are empty until one was seen.
  std::string top_hash;
  Mark last_maximum;
  Mark last_lowest;  // A row that committed just after `last_maximum` was read is no lower than this.
  bool set_back = false;
};

struct CursorProgress {
  Mark base;  // Where history ends.
  Ledger ledger;
  Lineage lineage;
  std::vector<std::string> order;   // The columns of a position.
  std::vector<std::string> hashed;  // With no key: the columns that stand in for one.
  Position oldest;                  // Spans cover the rows from here...
  Position frontier;                // ...to here. No row past this has been read.
  bool base_is_history = false;     // The rows at `base` count as taken.
  bool priming = false;             // They are still being listed.
  std::int64_t future_rows = 0;
  std::int64_t late_rows = 0;
};

struct CopyProgress {
  std::vector<std::string> columns;  // As of the last whole sweep.
  std::string where;                 // The same.
  bool building = true;
  std::optional<Mark>
      fires_above;                 // While building, rows with a higher cursor are inserts; the rest history.
  std::optional<Position> resume;  // Where an unfinished sweep goes on.
  std::string sweep_where;         // The `where` that it began under.
  bool settling = false;           // It has compared all buckets, and is looking for deleted rows.
  Time swept;
  std::int64_t last_bucket = 0;
};

// All that is saved for one table of a job, apart from its spans, buckets and copied rows.
struct Progress {
  Source source;
  std::optional<CursorProgress> cursor;
  std::optional<CopyProgress> copy;

  std::string encode() const;
  static Progress decode(const std::string& text);
};

}  // namespace rowcall
