#include "cursor/watermark/late_rows.hpp"

#include <fmt/core.h>

#include "core/log.hpp"

namespace rowcall {
namespace {

// An id is a stray one if it is far above the new row, with hardly any row in between.
bool is_under_stray_value(const WatchedTable& table, const std::string& value, const std::string& top) {
  constexpr int few_rows = 100;
  if (table.shape.cursor->kind != CursorKind::integer) return false;
  const int above = table.reader.count_rows(*table.shape.cursor, Position::at(value), {}, few_rows);
  return above < few_rows && std::stod(top) - std::stod(value) > few_rows * (above + 1);
}

std::pair<std::string, std::string> cause_and_cure(const WatchedTable& table, const std::string& value,
                                                   const std::string& top) {
  const TableShape& shape = table.shape;
  const std::string partition = shape.relkind == 'p' ? ", or a partition with older rows was attached" : "";
  if (is_clock(*shape.cursor->kind)) {
    return {"they were dated in the past, as when the application sets the time" + partition,
            "use a cursor that the database fills, with DEFAULT now() or a sequence, or raise `lookback`"};
  }
  if (is_under_stray_value(table, value, top)) {
    return {fmt::format("the stray value {} is far above those of new rows", top),
            "set the sequence above it with setval(), or use a timestamp as the cursor"};
  }
  if (shape.sequence) {
    return {"their values were given by hand, or the sequence has a CACHE above 1" + partition,
            "let the sequence give every value, with CACHE 1, or use a timestamp as the cursor"};
  }
  return {
      "the application hands out the values, and not in order, as with Hibernate's pools of ids" + partition,
      "use a cursor that the database fills, with DEFAULT now() or a sequence, or no cursor"};
}

}  // namespace

void LateRows::note(const WatchedTable& table, const NewRows& rows, const CursorValue& top) {
  late += rows.late;
  below_cursor += rows.below_cursor;
  if (rows.below_cursor == 0 || std::chrono::abs(table.reader.now() - explained) < std::chrono::minutes(1))
    return;
  explained = table.reader.now();
  std::tie(cause, cure) = cause_and_cure(table, rows.highest_below, *top);
  log::write(
      log::Level::warn, {},
      fmt::format("rows of {} have appeared below the cursor, as at {} = {}, and arrive late; probably {}",
                  table.spec.name.text(), table.shape.cursor->name.name(), rows.highest_below, cause),
      cure);
}

}  // namespace rowcall
