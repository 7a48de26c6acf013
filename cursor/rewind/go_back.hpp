#pragma once

#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {

// Forgets what a job without a copy has taken after `position`, so that its polls take those rows again.
CursorEdit go_back_to(const WatchedTable& table, std::optional<CursorProgress>& cursor,
                      SpanSweepProgress& sweep, const Position& position);

}  // namespace rowcall
