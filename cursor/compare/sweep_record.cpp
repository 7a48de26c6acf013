#include "cursor/compare/sweep_record.hpp"

#include <fmt/core.h>

#include "cursor/catalog/row_condition.hpp"

namespace rowcall {

SweepStart SweepStart::now(const WatchedTable& table) {
  const TableShape& shape = table.shape;
  TableWrites writes = table.reader.writes();
  // Only a copy follows rows into and out of `where`.
  const bool is_steady =
      writes.is_steady &&
      (!table.spec.keeps_copy || depends_only_on_row(table.spec.where, names_of(shape.all_columns)));
  SweepStart start{.time = table.reader.now(),
                   .snapshot = is_steady ? std::move(writes.snapshot) : "",
                   .write_count = std::move(writes.count),
                   .writers = std::move(writes.writers),
                   .hidden_from = writes.hidden_from,
                   .counted = writes.counted};
  if (!is_steady || !shape.has_xmin) return start;
  // A restart may hide a restore, after which a row can have any xmin.
  const ServerState server = table.reader.server_now();
  start.storage = std::to_string(std::hash<std::string>()(fmt::format(
      "{} {} {} {} {} {}", writes.storage, shape.catalog_version, server.system, server.life.started,
      server.life.timeline, server.standby ? -1 : server.life.recovered_to.value_or(0))));
  return start;
}

// A snapshot lists no subtransaction, but each has a higher id than its parent.
std::int64_t SweepStart::lowest_writer(const std::vector<std::int64_t>& still_open) const {
  std::int64_t lowest = hidden_from != 0 ? hidden_from : writers.xmax;
  for (const std::int64_t id : writers.open) {
    if (std::ranges::count(still_open, id) == 0)
      lowest = std::min(lowest, writers.xmax - static_cast<std::uint32_t>(writers.xmax - id));
  }
  return lowest;
}

void SweepRecord::begin(SweepStart start) {
  // The text of a value may also change with its type, as when a composite one loses a field.
  constexpr Duration longest_without_content = std::chrono::hours(24);
  constexpr std::int64_t oldest_comparable_id = std::int64_t{1} << 30;
  present = std::move(start);
  horizon = last.lowest_writer(present.writers.open);
  if (present.storage.empty() || present.storage != last.storage ||
      present.writers.xmax < last.writers.xmax || present.writers.xmax - horizon > oldest_comparable_id ||
      has_passed(longest_without_content, content_compared, present.time))
    horizon = 0;
}

void SweepRecord::end(Time now) {
  *this = {.last = present, .ended = now, .content_compared = horizon == 0 ? now : content_compared};
}

SweepRecord SweepRecord::of_first_reading(const WatchedTable& table) {
  SweepRecord record{.present = SweepStart::now(table)};
  record.end(record.present.time);
  return record;
}

void SweepRecord::start_over() {
  *this = {.present = {.time = present.time}, .overdue_at = overdue_at};
}

}  // namespace rowcall
