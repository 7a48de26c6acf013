#pragma once

#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {

// Forgets what a job without a copy has taken after `position`, so that its polls take those rows again.
CursorEdit go_back_to(const WatchedTable& table, std::optional<CursorProgress>& cursor,
                      SpanSweepProgress& sweep, const Position& position);

// Whether the table still has at least this many of the newest rows in its spans, or else all of them.
bool has_newest_taken_rows(const WatchedTable& table, const std::optional<CursorProgress>& cursor,
                           std::int64_t rows);

}  // namespace rowcall
