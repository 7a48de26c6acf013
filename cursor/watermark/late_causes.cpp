#include "cursor/watermark/late_causes.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

// An id is a stray one if it is far above the new row, with hardly any row in between.
bool is_under_stray_value(const PollContext& poll, const std::string& value) {
  const std::string& top = *poll.progress.cursor->watermarks.top;
  if (poll.shape.cursor->kind != CursorKind::integer) return false;
  constexpr double few_rows = 100;
  const auto above =
      pg::read(poll.connection,
               pg::Sql("SELECT FROM ") << poll.spec.name << " WHERE "
                                       << compare_sql(*poll.shape.cursor, ">", value) << " LIMIT 100",
               access_for(poll.spec));
  return above.size() < few_rows && std::stod(top) - std::stod(value) > few_rows * (above.size() + 1);
}

std::pair<std::string, std::string> cause_and_cure(const PollContext& poll, const std::string& value) {
  const TableShape& shape = poll.shape;
  const std::string partition = shape.relkind == 'p' ? ", or a partition with older rows was attached" : "";
  if (is_clock(*shape.cursor->kind)) {
    return {"they were dated in the past, as when the application sets the time" + partition,
            "use a cursor that the database fills, with DEFAULT now() or a sequence, or raise `lookback`"};
  }
  if (is_under_stray_value(poll, value)) {
    return {fmt::format("the stray value {} is far above those of new rows",
                        *poll.progress.cursor->watermarks.top),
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

void explain_rows_below_cursor(PollContext& poll, const std::string& value) {
  SweepProgress& progress = poll.progress.sweep;
  if (std::chrono::abs(now() - progress.explained) < std::chrono::minutes(1)) return;
  progress.explained = now();
  std::tie(progress.cause, progress.cure) = cause_and_cure(poll, value);
  log::write(
      log::Level::warn, {},
      fmt::format("rows of {} have appeared below the cursor, as at {} = {}, and arrive late; probably {}",
                  poll.spec.name.text(), poll.shape.cursor->name.name(), value, progress.cause),
      progress.cure);
}

}  // namespace rowcall
