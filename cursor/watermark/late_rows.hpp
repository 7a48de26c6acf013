#pragma once

#include "cursor/compare/finds.hpp"

namespace rowcall {

// The rows that a job has found behind its cursor, for `status`.
struct LateRows {
  std::int64_t late = 0;
  std::int64_t below_cursor = 0;
  std::string cause;  // Why rows probably come below the cursor, and what would end that.
  std::string cure;
  Time explained;

  // Counts them. If some were below the cursor, the log says why, at most once a minute.
  void note(const WatchedTable& table, const NewRows& rows, const CursorValue& top);
  bool operator==(const LateRows&) const = default;
};

}  // namespace rowcall
