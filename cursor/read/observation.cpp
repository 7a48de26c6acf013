#include "cursor/read/observation.hpp"

#include <fmt/core.h>

#include "core/text.hpp"
#include "cursor/catalog/widening.hpp"
#include "cursor/read/top_check.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Param;
using pg::Sql;

Sql present_sql(const TableShape& shape) {
  Sql instant("statement_timestamp()");
  if (shape.cursor->kind == CursorKind::timestamptz) return instant;
  return local_time_sql(instant, shape.timezone) << "::" << shape.cursor->type;
}

Sql clock_floor_sql(const TableSpec& spec, const TableShape& shape, const ServerReader& reader,
                    const std::optional<Time>& activity_clock) {
  const Param listed{activity_clock ? std::optional(format_time(*activity_clock)) : std::nullopt};
  // A standby may be far behind its own clock.
  const Sql clock = Sql("least(statement_timestamp(), ")
                    << listed << "::timestamptz, " << reader.replay_time() << ")";
  const Sql lookback = Sql(" - ") << Param{fmt::format("{} ms", spec.lookback.count())} << "::interval";
  Sql floor = Sql(clock) << lookback;
  if (shape.cursor->kind != CursorKind::timestamptz) {
    // Local time may just have jumped ahead, or be about to go back.
    floor = Sql("least(") << local_time_sql(floor, shape.timezone) << ", "
                          << local_time_sql(clock, shape.timezone) << lookback << ", "
                          << local_time_sql(Sql(clock) << " + interval '2 hours'", shape.timezone)
                          << " - interval '2 hours'" << lookback << ")";
  }
  // A column of lower precision may round a value down.
  return Sql("date_trunc('second', ") << floor << ")::" << shape.cursor->type;
}

// This lets the planner rule out the older partitions of a table that is partitioned by its cursor.
Sql and_at_least(const TableShape& shape, const CursorValue& least) {
  return least ? Sql(" AND ") << compare_sql(*shape.cursor, ">=", *least) : Sql();
}

Sql top_sql(const TableSpec& spec, const TableShape& shape, const CursorValue& least) {
  const pg::Identifier& cursor = shape.cursor->name;
  Sql sql = Sql("SELECT ") << cursor << " FROM " << spec.name << " WHERE " << cursor;
  if (is_clock(*shape.cursor->kind)) {
    sql << " <= " << present_sql(shape);
  } else if (shape.cursor->kind == CursorKind::numeric) {
    sql << " < 1e1000";  // NaN and Infinity sort above every number.
  } else {
    sql << " IS NOT NULL";
  }
  return sql << and_at_least(shape, least) << " ORDER BY " << cursor << " DESC LIMIT 1";
}

Sql observation_sql(const TableSpec& spec, const TableShape& shape, const ServerReader& reader,
                    const ObservationBounds& bounds) {
  const Param sequence{shape.sequence ? std::optional(std::to_string(*shape.sequence)) : std::nullopt};
  Sql sql = Sql("SELECT ") << reader.columns() << ", pg_catalog.pg_relation_filenode(" << sequence
                           << "::oid), (extract(epoch FROM clock_timestamp()) * 1000)::int8, ";
  sql << (shape.relkind == 'p' ? Sql("(SELECT count(*) FROM pg_catalog.pg_inherits WHERE inhparent = ")
                                     << pg::number(shape.oid) << ")"
                               : Sql("0"));
  if (!shape.cursor) return sql;
  const auto count_of = [&](const Sql& condition, pg::Literal most) {
    return Sql("(SELECT count(*) FROM (SELECT FROM ")
           << spec.name << " WHERE " << shape.cursor->name << condition << " LIMIT " << most << ") s)";
  };
  // A copy takes its rows by key, so there a NULL hides nothing.
  sql << ", \"rowcall top\".*, "
      << (shape.cursor->nullable && !spec.keeps_copy ? count_of(Sql(" IS NULL"), "10000") : Sql("0"));
  // NaN and Infinity have no place among the numbers either.
  if (shape.cursor->kind == CursorKind::numeric && !spec.keeps_copy)
    sql << " + " << count_of(Sql(" >= 1e1000"), "10000");
  if (is_clock(*shape.cursor->kind))
    sql << ", " << clock_floor_sql(spec, shape, reader, bounds.activity_clock) << ", "
        << count_of(Sql(" > ") << present_sql(shape) << and_at_least(shape, bounds.likely_least), "100000");
  if (bounds.with_top && has_cheap_top_check(shape)) {
    const Sql cursor = Sql() << shape.cursor->name;
    sql << ", "
        << top_list_sql(spec, shape,
                        compare_sql(*shape.cursor, cursor, ">=", Sql("\"rowcall top\".") << cursor));
  }
  return sql << " FROM (SELECT) one LEFT JOIN (" << top_sql(spec, shape, bounds.likely_least)
             << ") \"rowcall top\" ON true";
}

}  // namespace

Uncommitted uncommitted_in(std::string_view snapshot) {
  take_until(snapshot, ":");
  Uncommitted found{std::stoll(std::string(take_until(snapshot, ":")))};
  while (!snapshot.empty())
    found.open.push_back(std::stoll(std::string(take_until(snapshot, ","))) & 0xffffffff);
  return found;
}

Observation observe_table(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                          ServerReader& reader, const ObservationBounds& bounds) try {
  const auto asked = Stopwatch::now();
  // The catalog is read last, while the table is still locked, by a statement that is the same for all
  // tables.
  const Sql catalog_version =
      Sql::kept(Sql("SELECT ") << catalog_version_sql(
                    Sql("pg_catalog.to_regclass(") << Param{spec.name.quoted()} << ")", &shape));
  const std::vector<pg::Rows> answers =
      reader.read_all(connection, [&] { return observation_sql(spec, shape, reader, bounds); },
                      {.access = access_for(spec), .afterwards = catalog_version});
  const pg::Rows& rows = answers[0];
  constexpr int first = ServerReader::column_count;
  Observation seen{.snapshot = rows.text(0, 0),
                   .catalog_version = answers[1].text(0, 0),
                   .server = ServerReader::parse(rows)};
  seen.storage = {seen.server.system, shape.oid, rows.is_null(0, first) ? 0 : rows.integer(0, first)};
  seen.writers = uncommitted_in(seen.snapshot);
  seen.maximum.clock = Time(Duration(rows.integer(0, first + 1)));
  seen.partitions = rows.integer(0, first + 2);
  if (!shape.cursor) return seen;
  seen.maximum.value = rows.maybe(0, first + 3);
  if (!seen.maximum.value && bounds.likely_least)
    return observe_table(connection, spec, shape, reader, {bounds.activity_clock, {}, bounds.with_top});
  seen.null_rows = rows.integer(0, first + 4);
  if (is_clock(*shape.cursor->kind)) {
    seen.maximum.clock_floor = rows.text(0, first + 5);
    seen.future_rows = rows.integer(0, first + 6);
  }
  if (bounds.with_top && has_cheap_top_check(shape))
    seen.top = top_digest_of(rows.view(0, first + (is_clock(*shape.cursor->kind) ? 7 : 5)), asked);
  return seen;
} catch (const pg::Failure& failure) {
  // The cursor may have a new type, of which the bound is no value.
  if (!bounds.likely_least || !failure.blames_values()) throw;
  return observe_table(connection, spec, shape, reader, {bounds.activity_clock, {}, bounds.with_top});
}

}  // namespace rowcall
