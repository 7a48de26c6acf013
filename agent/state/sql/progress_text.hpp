#pragma once

#include "agent/state/sql/engine.hpp"

// What progress_in() reads, from `tables t`.
#define PROGRESS_COLUMNS "t.progress, {NULL|(SELECT base FROM progress_bases WHERE source = t.id)}"

// A table's progress has kilobytes, of which a poll changes few. A server writes a row anew at each change,
// and keeps the old one while any snapshot needs it. So there an earlier progress is kept apart, as the
// table's base, and its row has only the difference from that. Both are zstd frames.
namespace rowcall::state {

// The row has PROGRESS_COLUMNS from this one on, and a progress. One that does not fit its base is given as
// an empty text, which its source finds damaged.
std::string progress_in(const Query& row, int column);
// Raises the revision. The caller holds the job's transaction. False if the table is not at this revision.
bool write_progress(Engine& state, std::int64_t table, std::int64_t revision, const std::string& progress);

}  // namespace rowcall::state
