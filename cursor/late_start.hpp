#pragma once

#include "cursor/progress.hpp"

// A job could not read its table at first, and must then fire what has been written since.
namespace rowcall {

// Gives what tells the rows that were there from those that were inserted since, which is nothing for an
// empty table. Its one former chain, if it has any, is only a bound. Throws Stopped if they cannot be told,
// or PutOff.
OldRowsProgress rows_before(const WatchedTable& table, const AwaitedTable& awaited);

// Gives the same for a first copy. `old_rows` has `writers`.
CopyStart copy_start_before(const WatchedTable& table, const AwaitedTable& awaited,
                            const OldRowsProgress& old_rows);

}  // namespace rowcall
