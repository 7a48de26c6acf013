#pragma once

#include <future>

#include "cursor/capture/captured_table.hpp"
#include "cursor/capture/gaps.hpp"
#include "cursor/capture/logged_changes.hpp"

namespace rowcall::capture {

// Moves a job's progress through its log, a window at a time, and notes in it any gap that shows.
// Invariant: each committed entry is in exactly one window.
class LogWindows {
 public:
  struct Page {
    std::vector<Change> changes;
    std::int64_t entries = 0;
    CursorEdit edit;
    bool is_skipped = false;  // By a reset.
  };

  // The pages of the open window. It may be using the connection, to read ahead, for as long as it lives.
  class Pages {
   public:
    Pages(LogWindows& windows, pg::Connection& connection, CursorStore& store, const Look& seen);
    // The window is open. Afterwards the progress is past the page.
    Page next(std::optional<std::int64_t> most);

   private:
    LogWindows& windows_;
    pg::Connection& connection_;
    LoggedChanges logged_;
    std::future<LogPage> ahead_;
  };

  // All outlive it, and there is a progress at each call.
  LogWindows(const TableSpec& spec, CapturedTable& table, std::optional<CaptureProgress>& progress)
      : spec_(spec), table_(table), progress_(progress) {}

  // Opens the window that ends at this look, unless that has no entries.
  void begin(pg::Connection& connection, const Look& seen);
  // Comes in place of that if a window is still open.
  void note_server(pg::Connection& connection, const Look& seen);
  GapFinder gaps() { return {*progress_, spec_.fires_deletes}; }

 private:
  void note_emptied(std::int64_t emptied, const LogMark& mark);

  const TableSpec& spec_;
  CapturedTable& table_;
  std::optional<CaptureProgress>& progress_;
  LogWindow last_window_;
};

}  // namespace rowcall::capture
