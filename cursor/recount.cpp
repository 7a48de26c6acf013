#include "cursor/recount.hpp"

#include <cctz/time_zone.h>

#include <cmath>

namespace rowcall {
namespace {

// Gives what a migration to the column's precision has made of a time, which is in UTC or has no zone.
CursorValue rounded(const Column& column, const CursorValue& value) {
  if (!value || !is_clock(*column.kind) || column.type_modifier < 0) return value;
  constexpr const char* format = "%Y-%m-%d %H:%M:%E*S";
  const std::string time = value->substr(0, value->find('+'));
  cctz::time_point<std::chrono::microseconds> moment;
  if (!cctz::parse(format, time, cctz::utc_time_zone(), &moment)) return value;
  const std::chrono::microseconds unit(std::llround(std::pow(10, 6 - column.type_modifier)));
  moment += unit / 2;
  moment -= (moment.time_since_epoch() % unit + unit) % unit;
  return cctz::format(format, moment, cctz::utc_time_zone()) + value->substr(time.size());
}

}  // namespace

std::optional<OldRowsProgress> recount_taken_rows(const WatchedTable& table, const Progress& progress) {
  using namespace row_test;
  const CursorProgress& cursor = *progress.cursor;
  const Column& column = *table.shape.cursor;
  const auto by_value = [&](const Position& place) {
    return Position::at(rounded(column, place.first_value()), place.before);
  };
  const Position oldest = by_value(cursor.spans.oldest);
  const Position frontier = by_value(cursor.spans.frontier);
  std::vector<CursorValue> values = cursor.watermarks.values();
  values.push_back(oldest.first_value());
  const CursorOrder order = table.reader.rank(column, values);
  const CursorValue lowest = cursor.watermarks.lowest(order);
  const Position settled = order.below(oldest.first_value(), lowest) ? Position::at(lowest, true) : oldest;
  Uncommitted writers = cursor.unread.xmax != 0 ? cursor.unread : Uncommitted{progress.server.xmax};
  const bool has_xmin = table.shape.has_xmin && writers.xmax != 0;

  enum { any, is_unread, is_unsettled, is_written, was_open };
  const Tally rows =
      table.reader.tally({Above{{column}, oldest}, Above{{column}, frontier}, Above{{column}, settled},
                          has_xmin ? RowTest(WrittenBy{writers}) : Meets(),
                          has_xmin ? RowTest(WrittenBy{{0, writers.open}}) : Never()});
  const std::int64_t taken = table.store.rows_in_spans();
  const std::int64_t all = rows.count({}, {is_unread});
  const std::int64_t unwritten = rows.count({}, {is_unread, is_written});
  const std::int64_t written_unsettled = rows.count({is_unsettled, is_written}, {is_unread});

  const auto up_to = [&](const Position& place) {
    return OldRowsProgress{.former = {{{column.name.name()}, {type_of(column)}, {}, place}}};
  };
  const auto unless_written = [&](const Position& place) {
    OldRowsProgress old_rows = up_to(place);
    if (has_xmin) std::tie(old_rows.writers, old_rows.unwritten_upto) = std::pair(writers, frontier);
    return old_rows;
  };
  if (unwritten == taken) return unless_written(oldest);
  // A transaction that was open at the last poll's start may have committed in time for its pages.
  if (unwritten + rows.count({was_open}, {is_unread}) == taken) {
    writers.open.clear();
    return unless_written(oldest);
  }
  // Rows have been deleted or updated. Without a key, a written row that is unsettled counts as new, as in
  // any poll.
  const bool is_keyless = !cursor.spans.hashed.empty();
  const bool adds_up =
      unwritten > 0 && all - written_unsettled <= taken && (is_keyless || written_unsettled == 0);
  if (!adds_up && all != taken) return std::nullopt;
  // Only the key could tell an updated row from a new one that makes up for a deleted one.
  if (!is_keyless && unwritten > 0 && all > unwritten && table.untold != nullptr) {
    std::int64_t first_writer = writers.xmax;
    for (const std::int64_t id : writers.open) first_writer = std::min(first_writer, id);
    table.untold->add(table, all - unwritten, oldest.first_value(), frontier.first_value(), first_writer);
  }
  return adds_up ? unless_written(settled) : up_to(frontier);
}

}  // namespace rowcall
