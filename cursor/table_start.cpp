#include "cursor/table_start.hpp"

#include <fmt/core.h>

#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {

Stopped stopped(const std::string& message) {
  return Stopped(message, "choose where to go on with `rowcall reset JOB --to now|beginning|VALUE`");
}

Stopped changed_key(const TableSpec& spec) {
  return stopped(fmt::format("the key of {} has changed, so its new rows cannot be told from the old ones",
                             spec.name.text()));
}

TableIdentity identity_of(const pg::Database& database, const TableShape& shape, const Observation& seen) {
  TableIdentity current{database.name, shape.database, seen.server.system, shape.full_name};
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

void require_same_table(const TableSpec& spec, const Progress& progress, const TableIdentity& current) {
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
  if (progress.sweep.has_key_spans && saved.key != current.key) throw changed_key(spec);
  if (progress.copy && spec.keeps_copy && saved.key != current.key) {
    throw stopped(fmt::format("the key of {} has changed, so its rows cannot be matched with their copy",
                              spec.name.text()));
  }
}

void set_start(Progress& progress, const Start& start, pg::Connection& connection, const TableSpec& spec,
               const TableShape& shape, const Observation& seen) {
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
  CursorValue base = from_now ? seen.maximum.value : std::nullopt;
  if (start.kind == Start::Kind::value) base = cursor_value(connection, shape, start.value);
  // With a copy, it is the first sweep that fires for older rows.
  if (shape.cursor) {
    progress.cursor = from_now || spec.keeps_copy
                          ? CursorScan::starting_at(seen.maximum.value, !shape.cursor_is_unique)
                          : CursorScan::starting_at(base, false);
  }
  if (shape.cursor) progress.sweep.swept = now();
  if (!spec.keeps_copy) {
    if (shape.cursor) {
      const CursorOrder order = rank_values(connection, *shape.cursor, {base, seen.maximum.value});
      progress.cursor->base_skips_ahead = order.below(seen.maximum.value, base);
    }
    progress.sweep.has_key_spans = !shape.cursor;
    progress.sweep.listing_keys = !shape.cursor && from_now;
    return;
  }
  progress.copy.emplace();
  // A key above the first top can only be a row that came while the copy was being built.
  const bool cursor_is_key = progress.identity.key == std::vector{progress.identity.cursor};
  if (!from_now || cursor_is_key) progress.copy->fires_above.emplace(base);
}

}  // namespace rowcall
