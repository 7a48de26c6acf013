#pragma once

#include "core/error.hpp"
#include "cursor/rewind/server_history.hpp"
#include "cursor/watermark/watermarks.hpp"

namespace rowcall {

// What was saved for a table does not hold together.
class Damaged : public Error {
 public:
  explicit Damaged(const std::string& how)
      : Error("the saved cursor is damaged: " + how,
              "restore the state file from a backup, or move the cursor with `rowcall reset`") {}
};

// The job goes on only after `rowcall reset`, or once an edit of it is undone.
class Stopped : public Error {
 public:
  using Error::Error;
};

// What a job was registered on. A cursor means nothing anywhere else.
struct TableIdentity {
  std::string database_setting;  // Its name in the configuration.
  std::string database;
  std::string system;  // The cluster's identifier.
  std::string table;
  std::string cursor;
  std::string cursor_type;
  std::vector<std::string> key;
  std::int64_t database_oid = 0;  // These two are zero in an older state file.
  std::int64_t table_oid = 0;

  bool operator==(const TableIdentity&) const = default;
};

// What shows whether a sequence was set back.
struct SetBackEvidence {
  std::string incarnation;  // This is the last Observation's.
  std::string top_xmin;     // These two identify a row at `top`, and are empty until one was seen.
  std::string top_hash;
  CursorValue last_maximum;
  CursorValue last_lowest;  // A row that committed just after `last_maximum` was read is no lower than this.
  bool set_back = false;
  bool is_elsewhere = false;  // Another incarnation lacked the row at `top`, and only this one will do.

  bool operator==(const SetBackEvidence&) const = default;
};

struct CursorProgress {
  CursorValue base;  // History, which fires nothing, ends here.
  Watermarks watermarks;
  SetBackEvidence evidence;
  std::vector<std::string> order;   // These columns make up a position.
  std::vector<std::string> types;   // These are their types_of(); an older state file has none.
  std::vector<std::string> hashed;  // With no key, these columns stand in for one.
  bool by_content = false;          // The spans' fingerprints cover every watched column.
  Position oldest;                  // The spans cover the rows from here to the frontier.
  Position frontier;                // No row past this has been read.
  bool base_is_history = false;     // The rows at `base` count as taken, since others may yet tie with them.
  bool listing_history = false;     // Those rows are still being listed.
  bool base_skips_ahead = false;    // The operator chose a base above every row, so no row below it fires.
  // The table's count of writes when the many rows that are tied at a closed `top` were last read.
  std::optional<std::int64_t> writes_at_last_reread;
  std::int64_t future_rows = 0;
  std::int64_t null_rows = 0;  // These have no cursor value, and so are not read.
  std::int64_t late_rows = 0;

  // The baseline ends here, and the polls begin.
  Position start() const { return Position::at(base, base_is_history); }
  bool operator==(const CursorProgress&) const = default;
};

struct CopyProgress {
  std::vector<std::string> columns;        // The latest sweep began with these.
  std::vector<std::string> column_types;   // These were their types_of().
  std::vector<std::string> key_types;      // The buckets' bounds are in the order of these types.
  bool refreshing_columns = false;         // Some copied rows may still have other columns.
  std::string where;                       // The last whole sweep judged the rows by this.
  bool where_is_mixed = false;             // Unfinished sweeps have since judged some rows by another.
  bool building = true;                    // The first sweep has not ended.
  std::optional<CursorValue> fires_above;  // While building, rows with a higher cursor fire as inserts.
  // This takes the place of `fires_above` if the job fired inserts before it kept a copy.
  std::optional<Position> unsettled_after;
  std::optional<Position> resume;  // An unfinished sweep goes on from here.
  std::string sweep_where;         // The latest sweep began under this `where`.
  bool finding_deletes = false;    // It has compared all buckets, and is looking up the rows without one.
  Time swept;
  std::int64_t last_bucket = 0;

  bool operator==(const CopyProgress&) const = default;
};

// How far the safety sweep has come, and what it has found.
struct SweepProgress {
  std::vector<std::string> key_types;     // Spans by key are in the order of these types.
  std::optional<Position> baseline_from;  // Rows are being listed from here up to the oldest span.
  Position baseline_next;
  bool baseline_is_blocked = false;  // An old row has a key that is NULL or repeated.
  std::string incarnation;           // This is the last Observation's, if the table has no cursor.
  bool has_key_spans = false;        // The table has no cursor, and its spans cover every key.
  bool listing_keys = false;         // Those spans are being filled, and nothing fires.
  CursorValue last_listed_key;       // No row that was listed so has a higher value in its first key column.
  std::optional<Position> resume;    // An unfinished sweep goes on from here.
  std::string snapshot;              // The latest sweep began at this one.
  Time swept;

  std::int64_t rows_below_cursor = 0;
  std::string cause;
  std::string cure;
  Time explained;

  // Makes a whole sweep due at once.
  void start_over() {
    if (!listing_keys) resume.reset();
    snapshot.clear();
    swept = {};
  }
  void forget_spans() { baseline_from = resume = std::nullopt; }

  bool operator==(const SweepProgress&) const = default;
};

// All that is saved for one table of a job, apart from its spans, buckets and copied rows.
struct Progress {
  TableIdentity identity;
  std::optional<CursorProgress> cursor;
  std::optional<CopyProgress> copy;
  SweepProgress sweep;
  ServerHistory server;

  std::string encode() const;
  static Progress decode(const std::string& text);

  bool operator==(const Progress&) const = default;
};

}  // namespace rowcall
