#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// How a poll finds changes. A table never gains or loses its cursor, but an edit of `events` moves it between
// the first two, or the last two.
enum class Mode {
  keys,             // It compares spans of all keys.
  copy,             // It compares the table with its copy.
  cursor,           // It reads on from the watermarks, and sweeps the newest spans now and then.
  cursor_and_copy,  // It reads on from the watermarks, and sweeps the copy now and then.
};

Mode mode_for(const WatchedTable& table);
// Whether the progress is that of this mode, with nothing left of another.
bool is_in_mode(const Progress& progress, Mode mode);

// Lists the old rows of a job that goes by its spans, so that they never fire.
Generator<Finds> list_old_rows(const WatchedTable& table, Progress& progress, const CursorOrder& order);
// Brings the progress into the table's mode. It may be stopped at any point. If the edit is undone meanwhile,
// a copy that has begun to go does go, and a new one is built.
// Invariant: the old mode's record of what has fired is dropped only once the new one's is complete.
Generator<Finds> change_mode(const WatchedTable& table, Progress& progress, const CursorOrder& order);

}  // namespace rowcall
