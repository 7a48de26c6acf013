#pragma once

#include "cursor/poll_context.hpp"

namespace rowcall {

// Tells whether the job or the table's columns have changed under the copy, so that a sweep must come first.
bool is_copy_out_of_step(const PollContext& poll);

// Compares the whole table with its copy, a bucket at a time, or goes on doing so. The first builds the copy.
// Invariant: each bucket before `resume` held just the table's rows when this sweep came to it. A row that
// has gone from its bucket waits in `no_bucket`, and is deleted only once a lookup has not found its key.
Generator<Batch> sweep(PollContext& poll);

}  // namespace rowcall
