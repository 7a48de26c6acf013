#pragma once

#include <functional>

#include "core/generator.hpp"
#include "cursor/read/table_reader.hpp"

// What each part of a poll is given, and what it gives back.
namespace rowcall {

class OldRows;
struct UntoldRows;

// The same from the start of a poll to its end.
struct WatchedTable {
  TableReader& reader;
  CursorStore& store;
  const TableSpec& spec;
  const TableShape& shape;
  const std::optional<std::int64_t>& budget;  // The poll may find this many more changes.
  bool with_xmin = false;
  bool is_reset = false;
  const OldRows* old_rows = nullptr;  // If set, these fire nothing as they enter the spans.
  UntoldRows* untold = nullptr;       // There is none until the job watches the table.
};

// Rows that have just entered the spans.
struct NewRows {
  Position last;
  std::int64_t count = 0;
  CursorValue lowest;             // This is given if they were found in a span, and so may be out of order.
  bool are_old = false;           // They were only listed.
  std::int64_t late = 0;          // This many have fired, and an open transaction could have written them.
  std::int64_t below_cursor = 0;  // This many have fired, and nothing foretold them.
  std::string highest_below;
};

// A part yields this, and the poller saves it together with the progress of all parts.
// Invariant: at each `co_yield`, the part's progress describes the store as it will be once `edit` is
// applied. The store's reads see the edit only after that.
struct Finds {
  enum class Then { go_on, may_stop, may_stop_unsaved };

  std::vector<Change> changes;
  std::vector<Change> quiet;  // This and the next mean what they do in a Batch.
  std::int64_t skipped = 0;
  CursorEdit edit;
  std::optional<NewRows> new_rows;
  std::int64_t rows_listed = 0;  // This many were read, and fire nothing.
  bool is_durable = false;
  std::optional<Start> start;    // It saves that the table starts there.
  bool starts_watching = false;  // As in a Batch.
  Then then = Then::go_on;
};

// A clock that has gone back counts too, since it may take long to get there again.
inline bool has_passed(Duration interval, Time since, Time now) {
  return now - since >= interval || now < since;
}

// A sweep asks this after each few milliseconds, and stops there if it holds. An empty one never does.
using MustPause = std::function<bool()>;

// Lets the poll end here. Without `saves`, the progress since the last yield is then lost.
inline Generator<Finds> offer_stop(bool saves = true) {
  Finds nothing{.then = saves ? Finds::Then::may_stop : Finds::Then::may_stop_unsaved};
  co_yield nothing;
}

}  // namespace rowcall
