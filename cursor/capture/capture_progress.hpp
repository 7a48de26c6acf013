#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What is saved for a table whose changes a trigger logs.
namespace rowcall {

// A moment on the server. It covers the entries of the transactions that had committed by then.
struct LogMark {
  std::string snapshot;
  // After a crash, a failover or a restore, a server may use transaction ids again. So in any later life, the
  // mark covers only the transactions that had begun by `clock`.
  std::string life;
  std::int64_t clock = 0;  // In microseconds. It never goes back.
  // The entries up to this position came with a dump, and so have ids of another server. All are covered.
  std::int64_t restored_upto = 0;

  bool operator==(const LogMark&) const = default;
};

// The entries that `to` covers and `from` does not. They are read by position: a row's second writer waits
// for the commit of the first, and so draws a higher one.
struct LogWindow {
  LogMark from;
  LogMark to;
  std::int64_t first = 0;  // No entry is outside these two positions.
  std::int64_t last = 0;
  std::int64_t read_upto = 0;
  std::int64_t entries_read = 0;
  bool is_open = false;
  bool is_skipped = false;   // By a reset.
  bool is_restored = false;  // Its entries may know the table's parts by other oids.

  bool operator==(const LogWindow&) const = default;
};

// The table itself, or one of its partitions or children.
struct TablePart {
  std::int64_t oid = 0;
  std::string name;
  std::int64_t file = 0;  // It is zero if the part has no rows of its own.
  // Each changes whenever its trigger is altered, and is empty unless that is enabled for all sessions.
  std::string row_trigger;
  std::string truncate_trigger;

  bool is_empty = false;  // It is known to be, as far as the log has been read.
  // These two are settled at the end of a window.
  bool is_gone = false;
  bool has_unexplained_file = false;

  bool operator==(const TablePart&) const = default;
};

// What it takes to read a column's logged values once its table is gone.
struct LoggedColumn {
  std::string name;
  bool is_read = false;  // Otherwise only `where` names it.
  // These two are given for the key and the columns of `where`.
  std::string type;
  std::string collation;
  bool is_integer = false;

  bool operator==(const LoggedColumn&) const = default;
};

struct CaptureProgress {
  std::string job;  // Its triggers are named after this, which outlasts a `rowcall rename`.
  std::string log;  // It is empty until a poll has found the triggers, and then so is all the rest.
  std::string log_identity;
  std::string log_numbering;
  std::int64_t log_bytes = 0;
  LogMark mark;      // All that this covers has been read, unless the window is open.
  LogWindow window;  // The last one that had entries.
  std::vector<TablePart> parts;
  std::vector<std::int64_t> newest_writers;  // The two highest transaction ids that were read.
  // For `start = "beginning"`: the table has been read up to this key, which is an encoded Position.
  std::optional<std::string> read_upto_key;
  std::vector<std::string> read_by_key;
  std::string gap;  // Why a change may be missing. Only a reset clears it.

  // These serve a pattern's table, whose log is read to its end when the table is dropped.
  std::vector<LoggedColumn> columns;
  std::vector<std::string> key;
  bool is_dropped = false;  // And its log has been read as far as it can be.
  bool has_ended = false;   // And that has left no gap, or one that was accepted.

  // A window that is begun anew takes the place of one that is open.
  const LogMark& resumed_mark() const { return window.is_open ? window.from : mark; }
  bool operator==(const CaptureProgress&) const = default;
};

}  // namespace rowcall
