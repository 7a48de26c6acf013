#pragma once

#include "cursor/compare/finds.hpp"

namespace rowcall {

struct ChosenPage {
  Finds finds;
  std::vector<Change> rows;  // Those that pass `where`, as inserts.
  std::optional<Position> next;
};

// Reads rows outside the order of any poll. With `updates_copy` it brings their copy up to date, as a read by
// the cursor does: a new row is in no bucket until the next sweep.
class ChosenPages {
 public:
  ChosenPages(const WatchedTable& table, bool updates_copy) : table_(table), updates_copy_(updates_copy) {}

  // The next rows for which the condition holds. An empty one holds for all.
  ChosenPage matching(const pg::Sql& condition, const Position& after, std::int64_t most) const;
  // All rows with these keys, which are JSON objects. One that only the copy has is deleted.
  ChosenPage with_keys(std::span<const std::string> keys) const;

 private:
  Layout layout(pg::Sql condition) const;
  void add(const RangeReader& reader, const Page& page, ChosenPage& chosen) const;

  const WatchedTable& table_;
  const bool updates_copy_;
};

}  // namespace rowcall
