#include "cursor/late_start.hpp"

#include <fmt/core.h>

#include "cursor/table_start.hpp"

namespace rowcall {
namespace {

const Column* serial_column(const TableShape& shape) {
  if (shape.cursor && shape.cursor->kind == CursorKind::integer) return &*shape.cursor;
  return shape.has_integer_key() ? shape.key.data() : nullptr;
}

// A job without a copy fires for an update of its cursor, so that time is as good as the one of the insert.
const Column* dating_column(const WatchedTable& table) {
  const std::optional<Column>& cursor = table.shape.cursor;
  const bool is_time =
      cursor && (cursor->kind == CursorKind::timestamptz || cursor->kind == CursorKind::timestamp);
  return is_time && !table.spec.keeps_copy ? &*cursor : creation_column(table.shape);
}

std::optional<CountedWrites> counted_since(const Glimpse& glimpse, const std::optional<CountedWrites>& now) {
  if (!now || !glimpse.counted) return std::nullopt;
  const CountedWrites more{now->inserts - glimpse.counted->inserts, now->updates - glimpse.counted->updates};
  return more.inserts < 0 || more.updates < 0 ? std::nullopt : std::optional(more);
}

}  // namespace

// An xmin shows that a row was written, but not whether it was inserted. Three things hint at that: an id
// above those of the unwritten rows, a time after the start, and the server's count of inserts. Two must
// agree.
OldRowsProgress rows_before(const WatchedTable& table, const AwaitedTable& awaited) {
  using namespace row_test;
  const TableShape& shape = table.shape;
  TableReader& reader = table.reader;
  OldRowsProgress old_rows;
  if (shape.has_xmin &&
      (awaited.glimpse.files == shape.files || !has_rewritten_rows(table, *awaited.writers)))
    old_rows.writers = awaited.writers;
  const bool has_writers = old_rows.writers.has_value();
  const RowTest written = has_writers ? RowTest(WrittenBy{*awaited.writers}) : Meets();
  const Column* serial = has_writers ? serial_column(shape) : nullptr;
  const Column* dating = awaited.clock != Time() ? dating_column(table) : nullptr;
  const Position last_id =
      serial != nullptr ? Position::at(reader.highest_failing(*serial, written)) : Position();
  const Position start = dating != nullptr ? place_before(awaited.clock, *dating, shape) : Position();
  const auto above = [](const Column* column, const Position& place) {
    return column != nullptr ? RowTest(Outside{{*column, type_of(*column)}, place}) : Meets();
  };
  const auto up_to = [&](const Column& column, const Position& place) {
    old_rows.former = {{{column.name.name()}, {type_of(column)}, {}, place}};
    return old_rows;
  };

  enum { any, is_written, has_higher_id, is_later };
  const Tally rows = reader.tally({Meets(), written, above(serial, last_id), above(dating, start)});
  const std::int64_t all = rows.count({is_written});
  if (all == 0) return old_rows;
  const std::int64_t higher = rows.count({is_written, has_higher_id});
  const std::int64_t later = rows.count({is_written, is_later});
  // An expiry, say, is later in old rows too.
  const bool is_dated = dating != nullptr && rows.count({is_later}, {is_written}) == 0;
  const bool is_cursor = is_dated && shape.cursor && dating->name == shape.cursor->name;
  const bool is_counted = awaited.glimpse.oid == shape.oid && (has_writers || !table.spec.keeps_copy);
  if (has_writers && is_dated && rows.count({is_written, has_higher_id}, {is_later}) == 0) {
    // Without ids, nothing but the count shows that the time is one which updates raise.
    const auto is_unupdated = [&] {
      const auto counted = counted_since(awaited.glimpse, reader.writes().counted);
      return is_counted && counted && counted->updates == 0;
    };
    // The newest of the old rows has a higher id too once it is updated, and perhaps a later time.
    const auto lacks_inserts = [&](const std::optional<CountedWrites>& now) {
      const auto counted = counted_since(awaited.glimpse, now);
      return counted && counted->inserts < higher;
    };
    const auto has_old_row = [&] {
      return is_counted && serial != nullptr && later == all && (!is_cursor || table.spec.keeps_copy) &&
             lacks_inserts(reader.writes().counted) && lacks_inserts(reader.settled_counts());
    };
    if ((is_cursor || (serial != nullptr ? later == higher : is_unupdated())) && !has_old_row())
      return up_to(*dating, start);
  }
  if (const auto counted =
          is_counted ? counted_since(awaited.glimpse, reader.settled_counts()) : std::nullopt) {
    if (has_writers && counted->updates == 0 && counted->inserts >= all) return old_rows;
    if (is_dated && counted->inserts == later) return up_to(*dating, start);
    if (higher < all && counted->inserts == higher) return up_to(*serial, last_id);
  }
  throw stopped(
      fmt::format("{} could not be read when the job was started, and the rows that have come since "
                  "cannot be told from the older ones",
                  table.spec.name.text()));
}

CopyStart copy_start_before(const WatchedTable& table, const AwaitedTable& awaited,
                            const OldRowsProgress& old_rows) {
  const TableShape& shape = table.shape;
  const Column* bound =
      old_rows.former.empty() ? nullptr : find_column(shape.columns, old_rows.former[0].order[0]);
  const bool is_dated = bound != nullptr && is_clock(*bound->kind);
  const RowTest written = row_test::WrittenBy{*old_rows.writers};
  const auto highest = [&](const Column& column) {
    CursorValue unwritten = table.reader.highest_failing(column, written);
    if (!is_dated) return unwritten;
    CursorValue earlier = table.reader.highest_failing(
        column, row_test::Outside{{*bound, type_of(*bound)}, old_rows.former[0].oldest});
    return table.reader.rank(column, {unwritten, earlier}).below(unwritten, earlier) ? earlier : unwritten;
  };
  return {*old_rows.writers, shape.has_integer_key() ? highest(shape.key[0]) : std::nullopt,
          shape.cursor ? table.reader.highest_failing(*shape.cursor, written) : std::nullopt,
          is_dated ? awaited.clock : Time(), is_dated};
}

}  // namespace rowcall
