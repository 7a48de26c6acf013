#pragma once

#include "cursor/compare/copy_sweep.hpp"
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

  bool operator==(const TableIdentity&) const = default;
};

// What the poller saves for one table of a job, apart from its spans, buckets and copied rows. Each part of a
// poll is given only its own member.
struct Progress {
  TableIdentity identity;
  bool is_starting = false;  // No batch has had `starts_watching` yet.
  std::optional<CursorProgress> cursor;
  std::optional<CopyProgress> copy;
  SpanSweepProgress sweep;
  LateRows late;
  ServerHistory server;
  SequenceEvidence evidence;

  // The job is gaining a copy, and until that is built its spans say which rows have fired.
  bool copy_follows_spans() const;
  // The table's rows are compared with a copy.
  bool goes_by_copy() const { return copy && !copy_follows_spans(); }
  SourceStatus status() const;

  std::string encode() const;
  static Progress decode(const std::string& text);

  bool operator==(const Progress&) const = default;
};

}  // namespace rowcall
