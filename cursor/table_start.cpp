#include "cursor/table_start.hpp"

#include <fmt/core.h>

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
  if (shape.cursor) {
    constexpr std::array kinds{"integer", "numeric", "text", "timestamptz", "timestamp", "date"};
    current.cursor = shape.cursor->name.name();
    current.cursor_type = kinds.at(static_cast<std::size_t>(*shape.cursor->kind));
  }
  return current;
}

void require_same_table(const WatchedTable& table, const Progress& progress, const TableIdentity& current) {
  const TableSpec& spec = table.spec;
  const TableIdentity& saved = progress.identity;
  const auto refuse_change = [](std::string_view what, const std::string& before, const std::string& after) {
    const auto shown = [](const std::string& name) { return name.empty() ? "none" : '"' + name + '"'; };
    if (before != after)
      throw stopped(fmt::format("its {} has changed from {} to {}", what, shown(before), shown(after)));
  };
  refuse_change("database", saved.database, current.database);
  if (saved.system != current.system)
    refuse_change("database", saved.database_setting, current.database_setting);
  refuse_change("table", saved.table, current.table);
  refuse_change("cursor", saved.cursor, current.cursor);
  refuse_change("cursor's type", saved.cursor_type, current.cursor_type);
  const std::vector<std::string>& key_types = progress.sweep.key_types;
  if (progress.sweep.keys != SpanSweepProgress::Keys::none &&
      (saved.key != current.key || (!key_types.empty() && key_types != types_of(table.shape.key)))) {
    throw stopped(fmt::format("the key of {} has changed, so its new rows cannot be told from the old ones",
                              spec.name.text()));
  }
  if (progress.copy && (spec.keeps_copy || !progress.cursor) && saved.key != current.key) {
    throw stopped(fmt::format("the key of {} has changed, so its rows cannot be matched with their copy",
                              spec.name.text()));
  }
}

CursorEdit set_start(const WatchedTable& table, Progress& progress, const Start& start,
                     const CursorValue& maximum) {
  const TableSpec& spec = table.spec;
  const TableShape& shape = table.shape;
  if (start.kind == Start::Kind::value && !shape.cursor) {
    throw Error(fmt::format("{} has no cursor, so it cannot start at \"{}\"", spec.name.text(), start.value),
                "give \"now\" or \"beginning\"");
  }
  if (!shape.cursor && shape.key.empty()) {
    throw Error(
        fmt::format("{} has neither a cursor nor a primary key, so its new rows cannot be found",
                    spec.name.text()),
        R"(name a column that rises, as in cursor = "id", or those that identify a row, as in key = ["id"])");
  }
  const bool from_now = start.kind == Start::Kind::now;
  CursorValue base = from_now ? maximum : std::nullopt;
  if (start.kind == Start::Kind::value) base = table.reader.cursor_value(start.value);
  progress.is_starting = true;
  CursorEdit edit{.forget_spans = true};
  if (shape.cursor) {
    // With a copy, it is the first sweep that fires for older rows.
    progress.cursor = from_now || spec.keeps_copy
                          ? CursorProgress::starting_at(maximum, !shape.cursor_is_unique)
                          : CursorProgress::starting_at(base, false);
    if (!spec.keeps_copy && table.reader.rank(*shape.cursor, {base, maximum}).below(maximum, base))
      progress.cursor->base_is = CursorProgress::Base::skips_ahead;
    progress.sweep.swept = table.reader.now();
  } else if (!spec.keeps_copy) {
    edit = SpanSweep::begin_keys(table, progress.sweep, from_now);
  }
  if (spec.keeps_copy) {
    progress.copy = {.stage = CopyProgress::Stage::building};
    if (start.kind != Start::Kind::beginning) progress.copy->start = CopyStart::now(table, maximum);
    // A key above the first top can only be a row that came while the copy was being built.
    if (!from_now || progress.identity.key == std::vector{progress.identity.cursor})
      progress.copy->fires_above.emplace(base);
  }
  edit.forget_copy = true;
  return edit;
}

}  // namespace rowcall
