#pragma once

#include "cursor/compare/finds.hpp"

namespace rowcall {

// Old rows that a job without a copy cannot tell from new ones. They have not fired, and the job is unwell
// until its operator accepts that.
struct UntoldRows {
  std::int64_t count = 0;
  // They lie between these values of this column. It is empty if they may lie anywhere.
  std::string cursor;
  CursorValue lowest;
  CursorValue highest;
  std::int64_t first_writer = 0;  // None has a lower xmin than this id. It is zero if they may have any.

  // Adds rows that lie between the two values of the table's cursor.
  void add(const WatchedTable& table, std::int64_t rows, const CursorValue& from, const CursorValue& upto,
           std::int64_t writer);
  // Gives SQL that each of the rows meets.
  std::string condition() const;
  bool operator==(const UntoldRows&) const = default;
};

}  // namespace rowcall
