#pragma once

#include <set>

#include "core/adaptive_size.hpp"
#include "cursor/capture/capture_progress.hpp"
#include "cursor/capture/log_name.hpp"
#include "cursor/read/server_state.hpp"

namespace rowcall::capture {

// This ends a TablePart's trigger if that was altered after it had been made.
constexpr char altered_mark = '*';

// What one snapshot shows of a log and its table.
struct Look {
  LogMark mark;
  ServerState server;
  std::string catalog_version;  // The table's.
  // It changes if anyone but rowcall deletes entries, and after its last space if the SQL mends a trigger.
  std::string identity;
  std::string numbering;     // It changes with a restore or an upgrade.
  std::int64_t emptied = 0;  // The clock of the latest mark up to which entries were removed.
  bool has_own_function = false;
  std::vector<std::string> columns;       // Those that are logged.
  std::vector<std::string> late_columns;  // Those of them that earlier SQL left out.
  std::vector<std::string> columns_as_text;
  std::string column_numbering;  // What column_numbering() gave for the SQL that was run last.
  std::vector<TablePart> parts;  // The table itself is first.
  bool has_tables_owner = false;
  std::int64_t bytes = 0;
  bool needs_emptying = false;
  // The entries that the earlier mark does not cover are between these positions. There are none if `last` is
  // zero.
  std::int64_t first = 0;
  std::int64_t last = 0;
  bool is_set_back = false;  // Their positions may not be in the order in which they were drawn.
};

// A change of a row, or a note of a TRUNCATE. Its texts live as long as its page does.
struct Entry {
  std::int64_t position = 0;
  std::int64_t xid = 0;
  std::int64_t part = 0;
  // 'I', 'U' or 'D', in lower case if the rows have only their keys. 'T' ends a TRUNCATE, and 'F' stands for
  // one whose rows could not be logged.
  char kind = 0;
  bool follows_own_change = false;  // Its old row may have been written by the same transaction.
  bool was_overtaken = false;       // Its new row may have been changed again before it was logged.
  std::string_view began;
  std::string_view writer;
  std::string_view actor;
  std::string_view old_row;    // For 'T' under an older snapshot, the lowest id that this may not show.
  std::string_view new_row;    // For 'T', the part's file until then.
  std::string_view old_texts;  // Each is an object of the columns that are logged as text too, or empty.
  std::string_view new_texts;
  bool changes_key = false;    // It gives a key, takes one away, or both.
  bool may_leave_row = false;  // It takes a key from one row, which its transaction had given to another.
};

struct LogPage {
  std::vector<pg::Rows> results;
  std::vector<Entry> entries;  // Those of a row are in the order of its changes.
  std::int64_t count = 0;      // The window has this many entries between the last page's end and
  std::int64_t end = 0;        // this position. Some of them may be in an earlier page, and the reverse.
  std::int64_t emptied = 0;    // These two are as in Look.
  bool is_set_back = false;
};

// Reads one log. All throw pg::Failure. Those after look() go to the server that it saw, or throw
// OtherServer.
class LogReader {
 public:
  // The last three outlive it.
  LogReader(LogName log, const TableSpec& spec, const TableShape& shape, ServerReader& server)
      : log_(std::move(log)), spec_(spec), shape_(shape), server_reader_(server) {}

  const LogName& log() const { return log_; }

  Look look(pg::Connection& connection, const LogMark& earlier);
  LogPage read(pg::Connection& connection, const LogWindow& window, std::optional<std::int64_t> most);
  // Gives those of the positions whose old row's key is written by a later entry that the mark does not
  // cover. It may miss some. It may be called while a page is read.
  std::set<std::int64_t> with_later_writes(pg::Connection& connection,
                                           const std::vector<std::int64_t>& positions,
                                           const LogMark& mark) const;
  // Counts those of the window's entries that have been read, and are still there.
  std::int64_t count_read(pg::Connection& connection, const LogWindow& window);
  // Tells whether a part has just the rows that were logged after the mark, at which it was not yet one.
  bool came_empty(pg::Connection& connection, const TablePart& part, const LogMark& mark);
  // Tells whether a part that had this file at the mark has lost rows that no TRUNCATE has logged, although
  // one has.
  bool hides_truncate(pg::Connection& connection, const TablePart& part, std::int64_t file,
                      const LogMark& mark);
  // Removes what it can of the entries that the last look's mark covers. Gives the size that is left.
  std::int64_t empty(pg::Connection& connection, const LogMark& mark);

 private:
  pg::Sql covers_sql(const LogMark& mark) const;
  pg::Sql window_sql(const LogWindow& window, std::int64_t after, std::int64_t upto) const;
  pg::Sql bytes_sql() const;
  pg::Sql entries_sql(std::size_t largest) const;
  std::vector<pg::Rows> read_rows(pg::Connection& connection, const pg::Sql& statement,
                                  bool as_stored = false);
  void find_overtaken(pg::Connection& connection, const std::vector<Entry>& entries);
  std::map<std::int64_t, Entry> read_at(pg::Connection& connection,
                                        const std::vector<std::int64_t>& positions, LogPage& page);
  pg::Sql key_sql(pg::Literal row) const;
  pg::Sql handovers_sql(const std::vector<std::int64_t>& ids, const pg::Sql& may_matter) const;
  void find_handovers(pg::Connection& connection, const std::vector<std::int64_t>& ids,
                      const pg::Sql& may_matter);
  void hand_over_keys(pg::Connection& connection, LogPage& page);
  void find_shared_keys(pg::Connection& connection, std::vector<Entry>& entries);
  pg::Sql shared_keys_sql(const std::vector<std::int64_t>& ids) const;
  bool has_logged_rows(pg::Connection& connection, const TablePart& part, const LogMark& mark,
                       std::int64_t after);
  void put_in_order(pg::Connection& connection, LogPage& page);

  const LogName log_;
  const TableSpec& spec_;
  const TableShape& shape_;
  ServerReader& server_reader_;
  ServerLife server_life_;
  std::string life_;
  AdaptiveSize page_rows_{256, 4000};

  // In these transactions of the present window, each entry that overtook another has that one's position.
  std::set<std::int64_t> searched_;
  std::map<std::int64_t, std::int64_t> overtaken_by_;
  std::set<std::int64_t> overtaken_;
  // In these transactions, the entries at these positions may leave a row.
  std::set<std::int64_t> searched_for_keys_;
  std::set<std::int64_t> leaving_rows_;
  // In these transactions, each entry that gives a key too early has the position of the one that frees it.
  std::set<std::int64_t> searched_for_handovers_;
  std::map<std::int64_t, std::int64_t> freed_by_;
  std::set<std::int64_t> freeing_;
  bool has_deferrable_key_ = false;
};

}  // namespace rowcall::capture
