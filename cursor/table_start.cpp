#include "cursor/table_start.hpp"

#include <fmt/core.h>

#include "cursor/catalog/present_tables.hpp"
#include "cursor/late_start.hpp"

namespace rowcall {

Stopped stopped(const std::string& message) {
  return Stopped(message,
                 "if an edit is the cause, undo it; or `rowcall reset JOB --to beginning` sends every row "
                 "again, while `--to VALUE` or `--to now` skips those before");
}

TableIdentity identity_of(const TableShape& shape, const Observation& seen) {
  TableIdentity current{shape.database_setting, shape.database, seen.server.system, shape.full_name};
  current.key = names_of(shape.key);
  current.database_oid = shape.database_oid;
  current.table_oid = shape.oid;
  current.files = shape.files;
  current.has_unique_index = shape.key_is_unique || shape.cursor_is_unique;
  if (shape.cursor) {
    constexpr std::array kinds{"integer", "numeric", "text", "timestamptz", "timestamp", "date"};
    current.cursor = shape.cursor->name.name();
    current.cursor_type = kinds.at(static_cast<std::size_t>(*shape.cursor->kind));
  }
  return current;
}

void require_cursor_or_key(const WatchedTable& table) {
  if (table.shape.cursor || !table.shape.key.empty()) return;
  throw Error(
      fmt::format("{} has neither a cursor nor a primary key, so its new rows cannot be found",
                  table.spec.name.text()),
      or_exclude(
          table.spec,
          R"(name a column that rises, as in cursor = "id", or those that identify a row, as in key = ["id"])"));
}

namespace {

std::string cursor_of(const TableIdentity& identity) {
  return identity.cursor + ' ' + identity.cursor_type;
}

}  // namespace

void mark_first_rows(const WatchedTable& table, const Progress& progress, std::vector<Change>& changes) {
  if (!progress.first_read || progress.first_read->cursor != cursor_of(progress.identity)) return;
  const CursorValue& top = progress.first_read->top;
  for (Change& change : changes) change.was_there_at_start = change.kind == EventKind::insert;
  // Newer rows are reached only if an earlier poll was cut short.
  if (!progress.cursor || !table.shape.cursor || progress.cursor->watermarks.top == top) return;
  std::vector<CursorValue> values;
  for (const Change& change : changes) {
    // A sweep's change has its cursor only in its row.
    const Json value = !change.cursor.empty() || !change.fault.empty()
                           ? Json(change.cursor)
                           : Json::parse_member(change.row, progress.identity.cursor).value_or(Json());
    values.push_back(value.text().empty() ? std::nullopt : CursorValue(value.text()));
  }
  values.push_back(top);
  const CursorOrder order = table.reader.rank(*table.shape.cursor, values);
  for (std::size_t at = 0; at < changes.size(); ++at)
    changes[at].was_there_at_start &= !order.below(top, values[at]);
}

void start_among_old_rows(const WatchedTable& table, Progress& progress, const OldRows& old_rows,
                          const CursorValue& maximum, CursorEdit& edit) {
  progress.cursor.reset();
  if (!table.shape.cursor) {
    for (auto& span : SpanSweep::begin_keys(table, progress.sweep, false).put_spans)
      edit.put_spans.push_back(std::move(span));
    progress.sweep.keys = SpanSweepProgress::Keys::listing;
    return;
  }
  const CursorValue lowest = old_rows.lowest_new(*table.shape.cursor).value_or(maximum);
  CursorProgress& cursor = progress.cursor.emplace(CursorProgress::starting_at(
      table.reader.rank(*table.shape.cursor, {lowest, maximum}).lower(lowest, maximum), true));
  if (cursor.base) cursor.base_is = CursorProgress::Base::ties_listed;
  cursor.spans.describe(SpanChain(table, {}, false).layout());
  progress.sweep = {.record = SweepRecord::of_first_reading(table)};
}

CursorEdit start_after_bound(const WatchedTable& table, Progress& progress, const OldRowsProgress& bounded,
                             const CursorValue& maximum) {
  OldRows old_rows(table, {.writers = bounded.writers});
  for (const FormerSpans& bound : bounded.former) old_rows.add_bound(bound);
  progress.old_rows = bounded;
  CursorEdit edit = old_rows.shelve();
  start_among_old_rows(table, progress, old_rows, maximum, edit);
  return edit;
}

CursorEdit restart_cursor_of_copy(const WatchedTable& table, Progress& progress, const CursorValue& maximum) {
  progress.cursor.reset();
  if (table.shape.cursor)
    progress.cursor = CursorProgress::starting_at(maximum, !table.shape.cursor_is_unique);
  progress.copy->start_over();
  // What a job has listed for the time after its copy goes with the spans.
  progress.copy->retirement = std::min(progress.copy->retirement, CopyProgress::Retirement::due);
  return progress.sweep.forget_spans();
}

bool has_rewritten_rows(const WatchedTable& table, const Uncommitted& since) {
  std::vector<std::int64_t> ids = table.reader.definers().ids;
  std::erase_if(ids, [&](std::int64_t id) { return !since.includes(id); });
  return !ids.empty() && table.reader.lowest_passing(cursor_then_key(table.shape)[0],
                                                     row_test::WrittenBy{{0, std::move(ids)}});
}

StartRecord record_of(const Start& start, const WatchedTable& table, const Progress& progress,
                      const Observation& seen, const std::optional<Uncommitted>& writers) {
  StartRecord record{.time = table.reader.now()};
  if (start.kind == Start::Kind::beginning) return record;
  record.xmax = writers ? writers->xmax : seen.server.xmax;
  record.table_oid = table.shape.oid;
  // The highest values of today say nothing of a start that had to wait.
  if (writers) return record;
  // An update may move a row's cursor, but not its key.
  if (progress.copy && start.kind == Start::Kind::now && table.shape.has_integer_key()) {
    record.column = progress.identity.key[0];
    record.upto = progress.copy->start->highest_key;
  } else if (progress.cursor) {
    record.column = progress.identity.cursor;
    record.upto = progress.copy && start.kind == Start::Kind::value ? *progress.copy->fires_above
                                                                    : progress.cursor->base;
  } else if (!progress.copy && table.shape.has_integer_key()) {
    record.column = progress.identity.key[0];
    record.upto = progress.sweep.old_keys_upto.first_value();
  }
  return record;
}

CursorEdit set_start(const WatchedTable& table, Progress& progress, const Start& start,
                     const ColumnMaximum& seen, const std::optional<AwaitedTable>& awaited) {
  const CursorValue& maximum = seen.value;
  const TableSpec& spec = table.spec;
  const TableShape& shape = table.shape;
  if (start.kind == Start::Kind::value && !shape.cursor) {
    throw Error(fmt::format("{} has no cursor, so it cannot start at \"{}\"", spec.name.text(), start.value),
                "give \"now\" or \"beginning\"");
  }
  require_cursor_or_key(table);
  const OldRowsProgress old_rows =
      awaited && awaited->writers ? rows_before(table, *awaited) : OldRowsProgress();
  const bool is_late = !old_rows.is_empty();
  progress.is_starting = true;
  if (is_late && !spec.keeps_copy) return start_after_bound(table, progress, old_rows, maximum);
  CursorEdit edit{.forget_spans = true, .forget_copy = !progress.copy};
  const bool from_now = start.kind == Start::Kind::now;
  if (!from_now) progress.first_read = {cursor_of(progress.identity), maximum};
  CursorValue base = from_now ? maximum : std::nullopt;
  if (start.kind == Start::Kind::value) base = table.reader.cursor_value(start.value);
  if (shape.cursor) {
    // With a copy, it is the first sweep that fires for older rows.
    progress.cursor = from_now || spec.keeps_copy
                          ? CursorProgress::starting_at(maximum, !shape.cursor_is_unique)
                          : CursorProgress::starting_at(base, false);
    if (!spec.keeps_copy && table.reader.rank(*shape.cursor, {base, maximum}).below(maximum, base))
      progress.cursor->base_is = CursorProgress::Base::skips_ahead;
    if (!spec.keeps_copy) progress.sweep.record = SweepRecord::of_first_reading(table);
  } else if (!spec.keeps_copy) {
    edit.put_spans = SpanSweep::begin_keys(table, progress.sweep, from_now).put_spans;
  }
  if (!spec.keeps_copy) return edit;

  const bool is_renewal = progress.copy.has_value();
  CopyProgress& copy = is_renewal ? *progress.copy : progress.copy.emplace();
  copy.stage = CopyProgress::Stage::building;
  copy.is_renewal = is_renewal;
  copy.resume.reset();
  copy.record = {};
  // Rows that are in the copy as they are must be read too, if they are to fire.
  copy.refreshing_columns |= is_renewal && !from_now;
  if (start.kind != Start::Kind::beginning || is_renewal)
    copy.start = is_late ? copy_start_before(table, *awaited, old_rows)
                         : CopyStart::now(table, maximum, seen.clock - spec.lookback);
  // A key above the first top can only be a row that came while the copy was being built.
  if (!from_now || progress.identity.key == std::vector{progress.identity.cursor})
    copy.fires_above.emplace(base);
  return edit;
}

}  // namespace rowcall
