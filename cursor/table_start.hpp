#pragma once

#include "cursor/progress.hpp"

// Where a table's progress begins.
namespace rowcall {

Stopped stopped(const std::string& message);

TableIdentity identity_of(const TableShape& shape, const Observation& seen);
void require_cursor_or_key(const WatchedTable& table);
// Whether one of these transactions has changed the table's definition and also written rows, as a rewrite
// does.
bool has_rewritten_rows(const WatchedTable& table, const Uncommitted& since);

// Fills in a new progress, and gives the edit that goes with it. That has only its identity and its columns,
// and after a reset perhaps the copy from before. If the table was `awaited`, a start from now is one from
// then.
CursorEdit set_start(const WatchedTable& table, Progress& progress, const Start& start,
                     const ColumnMaximum& seen, const std::optional<AwaitedTable>& awaited);

// Marks the inserts whose rows were there at the start, as long as the progress has a `first_read`.
void mark_first_rows(const WatchedTable& table, const Progress& progress, std::vector<Change>& changes);

// Gives a job without a copy new spans, which begin where new rows may be, and adds those to the edit.
void start_among_old_rows(const WatchedTable& table, Progress& progress, const OldRows& old_rows,
                          const CursorValue& maximum, CursorEdit& edit);

// Does the same where the former spans of `bounded` list no rows, and gives the whole edit.
CursorEdit start_after_bound(const WatchedTable& table, Progress& progress, const OldRowsProgress& bounded,
                             const CursorValue& maximum);

// Gives a job that goes by its copy the table's cursor, if there is one, from the maximum on. A whole sweep
// is then due.
CursorEdit restart_cursor_of_copy(const WatchedTable& table, Progress& progress, const CursorValue& maximum);

// Describes the start that set_start() has just made.
StartRecord record_of(const Start& start, const WatchedTable& table, const Progress& progress,
                      const Observation& seen, const std::optional<Uncommitted>& writers);

}  // namespace rowcall
