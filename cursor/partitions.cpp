#include "cursor/partitions.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cursor/table_start.hpp"

namespace rowcall {
namespace {

// With a copy, the rows are deletes of the parent, and so inserts of the new table.
bool minds_partitions(const TableSpec& spec) {
  return spec.others && spec.others->has_patterns && !spec.keeps_copy;
}

}  // namespace

void Partitions::note(const WatchedTable& table, std::int64_t lowest_writer) {
  constexpr std::ptrdiff_t most_detached = 1000;
  if (!minds_partitions(table.spec) || (!table.shape.has_children && attached.empty())) return;
  std::vector<std::int64_t> present = table.reader.partitions();
  for (const std::int64_t oid : attached) {
    if (!std::ranges::binary_search(present, oid)) detached.push_back({oid, swept_below});
  }
  detached.erase(detached.begin(), detached.end() - std::min(std::ssize(detached), most_detached));
  attached = std::move(present);
  swept_below = lowest_writer;
}

std::vector<SweptPartition> Partitions::all() const {
  std::vector<SweptPartition> found = detached;
  for (const std::int64_t oid : attached) found.push_back({oid, swept_below});
  return found;
}

Start first_start(const WatchedTable& table) {
  const TableSpec& spec = table.spec;
  if (!spec.came_later || !minds_partitions(spec)) return spec.start;
  const std::shared_ptr<const JobMemory> others = spec.others->all();
  const auto swept = others->partitions.find(table.shape.oid);
  if (swept == others->partitions.end()) return spec.start;
  require_cursor_or_key(table);
  const bool can_tell = table.shape.has_xmin && swept->second != 0;
  const RowTest is_unswept = can_tell ? RowTest(row_test::WrittenBy{{swept->second}}) : row_test::Meets();
  if (!table.reader.lowest_passing(cursor_then_key(table.shape)[0], is_unswept)) return {Start::Kind::now};
  throw stopped(
      fmt::format("{} was detached soon after it was written, so the rows that have fired under its "
                  "parent's name cannot be told from the others",
                  spec.name.text()));
}

}  // namespace rowcall
