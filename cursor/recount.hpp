#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// For spans whose fingerprints mean nothing any more, since a column of theirs has gone or has other values.
// The cursor must be the same. Tells the rows that the job has taken by their number and their xmin, and
// gives that as a bound. Gives nothing if the numbers do not add up.
std::optional<OldRowsProgress> recount_taken_rows(const WatchedTable& table, const Progress& progress);

}  // namespace rowcall
