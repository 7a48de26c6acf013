#pragma once

#include "core/boxed.hpp"
#include "cursor/capture/capture_progress.hpp"
#include "cursor/compare/copy_sweep.hpp"
#include "cursor/compare/old_rows.hpp"
#include "cursor/compare/untold_rows.hpp"
#include "cursor/partitions.hpp"
#include "cursor/rewind/detector.hpp"
#include "cursor/source.hpp"
#include "cursor/watermark/late_rows.hpp"

namespace rowcall {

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
  std::int64_t files = 0;
  bool has_unique_index = false;  // On its key or its cursor.

  bool operator==(const TableIdentity&) const = default;
};

// A first poll could not read the table. What is written from then on must fire all the same.
struct AwaitedTable {
  std::string name;  // If one of these three was wrong and is corrected, the job starts as any other does.
  std::string database;
  std::string system;
  std::optional<Uncommitted> writers;  // There are none if the table was missing or empty.
  Time clock;                          // The server's.
  Glimpse glimpse;

  bool operator==(const AwaitedTable&) const = default;
};

// A start has asked for rows that were already there, and no poll has read to the end since.
struct FirstRead {
  std::string cursor;  // Its name and its kind.
  CursorValue top;     // The cursor's maximum at the start.

  bool operator==(const FirstRead&) const = default;
};

// A table's start or last reset, for those who ask why a row has not fired. No poll goes by it.
struct StartRecord {
  Time time;
  // The start has passed over the rows that earlier transactions than this had written to this table. It is
  // zero if the start has asked for all rows.
  std::int64_t xmax = 0;
  std::int64_t table_oid = 0;
  std::string column;  // If there is one, only over the rows that had no higher value in it
  CursorValue upto;    // than this.

  bool operator==(const StartRecord&) const = default;
};

// What the poller saves for one table of a job, apart from its spans, buckets and copied rows. Each part of a
// poll is given only its own member.
struct Progress {
  std::optional<AwaitedTable> awaited;  // With this, there is nothing else yet.
  TableIdentity identity;
  ColumnHistory columns;
  // Renames that hold the job up, so that `columns` lacks them yet. The job's other tables learn from them.
  ColumnHistory unfollowed;
  bool is_starting = false;  // No batch has had `starts_watching` yet.
  std::optional<StartRecord> started;
  std::optional<FirstRead> first_read;
  std::optional<CursorProgress> cursor;
  Boxed<CopyProgress> copy;
  SpanSweepProgress sweep;
  OldRowsProgress old_rows;
  UntoldRows untold;
  // New columns of which nothing tells whether they came with their value, or were filled with it.
  std::vector<std::string> doubted_columns;
  Partitions partitions;
  LateRows late;
  ServerHistory server;
  SequenceEvidence evidence;
  std::optional<CaptureProgress> capture;  // With this, there are only the identity, columns and start.

  // The job is gaining a copy, and until that is built its spans say which rows have fired.
  bool copy_follows_spans() const;
  // The table's rows are compared with a copy.
  bool goes_by_copy() const { return copy && !copy_follows_spans(); }
  // The first is of the sweeps that come often, and the second of those that cover all rows. They differ only
  // if spans are folded.
  const SweepRecord& sweeps() const { return copy ? copy->record : sweep.record; }
  const SweepRecord& whole_sweeps() const { return !copy && sweep.folded ? sweep.folded->record : sweeps(); }
  SweepRecord& sweeps() { return copy ? copy->record : sweep.record; }
  bool is_sweeping() const { return copy ? copy->resume.has_value() : sweep.is_under_way(); }
  SourceStatus status() const;

  std::string encode() const;
  static Progress decode(const std::string& text);

  bool operator==(const Progress&) const = default;
};

}  // namespace rowcall
