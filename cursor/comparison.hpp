#pragma once

#include <cstdint>
#include <optional>

#include "cursor/memory.hpp"
#include "cursor/range_reader.hpp"

namespace rowcall {

struct ReadRow {
  const RangeReader& reader;
  const Page& page;
  int row;
};

// Which differences from the copy are not events.
enum class Silence {
  none,
  history,       // The copy is being built; only marked rows are inserts.
  where_edited,  // The mark is the earlier `where`; a row that crosses only the new one has not changed.
  where_lost,    // The same, but the earlier one fails or is not known, so no crossing can be trusted.
};

// Brings the copy of one row up to date, and adds the change that this stands for, if any.
// Without a bucket, the row stays in the one it has.
void compare_with_copy(ReadRow read, Memory& memory, std::optional<std::int64_t> bucket, Silence silence,
                       Step& step);

}  // namespace rowcall
