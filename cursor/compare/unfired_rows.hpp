#pragma once

#include "cursor/compare/span_chain.hpp"

namespace rowcall {

struct UnfiredRows {
  std::int64_t count = 0;
  bool is_all = false;  // Otherwise there were too many to count, or one could not be read.
};

// Counts the rows that a job without a copy has yet to fire, up to the cursor value `top`. It changes
// nothing.
UnfiredRows count_unfired_rows(const WatchedTable& table, const SpanProgress& spans, const CursorValue& top);

}  // namespace rowcall
