#include "cursor/read/observation.hpp"

#include <fmt/core.h>

#include <array>

#include "core/pg/array.hpp"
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

// Many tables share a statement, so the cursor's values are given as their text.
Sql observation_sql(const ObservedTable& table, const ServerReader& reader) {
  const TableSpec& spec = table.spec;
  const TableShape& shape = table.shape;
  const Param sequence{shape.sequence ? std::optional(std::to_string(*shape.sequence)) : std::nullopt};
  Sql sql = Sql("pg_catalog.pg_relation_filenode(") << sequence << "::oid), ";
  sql << (shape.relkind == 'p' ? Sql("(SELECT count(*) FROM pg_catalog.pg_inherits WHERE inhparent = ")
                                     << pg::number(shape.oid) << ")"
                               : Sql("0"));
  if (!shape.cursor) return sql << ", NULL, 0, NULL, 0, NULL";
  const Sql cursor = Sql() << shape.cursor->name;
  const Sql top = Sql("\"rowcall top\".") << cursor;
  const auto count_of = [&](const Sql& condition, pg::Literal most) {
    return Sql("(SELECT count(*) FROM (SELECT FROM ")
           << spec.name << " WHERE " << cursor << condition << " LIMIT " << most << ") s)";
  };
  sql << ", CASE WHEN " << top << " IS NOT NULL THEN pg_catalog.concat(" << top << ") END, ";
  // A copy takes its rows by key, so there a NULL hides nothing.
  sql << (shape.cursor->nullable && !spec.keeps_copy ? count_of(Sql(" IS NULL"), "10000") : Sql("0"));
  // NaN and Infinity have no place among the numbers either.
  if (shape.cursor->kind == CursorKind::numeric && !spec.keeps_copy)
    sql << " + " << count_of(Sql(" >= 1e1000"), "10000");
  if (is_clock(*shape.cursor->kind)) {
    sql << ", pg_catalog.concat(" << clock_floor_sql(spec, shape, reader, table.bounds.activity_clock)
        << "), "
        << count_of(Sql(" > ") << present_sql(shape) << and_at_least(shape, table.bounds.likely_least),
                    "100000");
  } else {
    sql << ", NULL, 0";
  }
  sql << ", "
      << (table.bounds.with_top && has_cheap_top_check(shape)
              ? Sql("(") << top_list_sql(spec, shape, compare_sql(*shape.cursor, cursor, ">=", top))
                         << ")::text"
              : Sql("NULL"));
  return sql << " FROM (SELECT) one LEFT JOIN (" << top_sql(spec, shape, table.bounds.likely_least)
             << ") \"rowcall top\" ON true";
}

Sql observations_sql(std::span<const ObservedTable> tables, const ServerReader& reader) {
  Sql sql = Sql("SELECT * FROM (SELECT ")
            << reader.columns()
            << ", (date_part('epoch', clock_timestamp()) * 1000)::int8 OFFSET 0) server, (";
  for (std::size_t place = 0; place < tables.size(); ++place) {
    if (place > 0) sql << " UNION ALL ";
    sql << "SELECT " << pg::number(place) << "::int, " << observation_sql(tables[place], reader);
  }
  return sql << ") tables";
}

// It is the same statement for all tables.
Sql catalog_versions_sql(std::span<const ObservedTable> tables) {
  std::vector<std::string> names;
  const TableShape* known = &tables[0].shape;
  for (const ObservedTable& table : tables) {
    names.push_back(table.spec.name.quoted());
    if (table.shape.has_children) known = &table.shape;
  }
  // One shape stands for all, so it must leave out no part of another's version.
  for (const ObservedTable& table : tables) {
    if (known != nullptr && table.shape.has_definitions() && !known->has_definitions())
      known = known->has_children ? nullptr : &table.shape;
  }
  return Sql::kept(Sql("SELECT ") << catalog_version_sql(Sql("pg_catalog.to_regclass(item)"), known)
                                  << " FROM " << pg::listed(names, "text") << " ORDER BY place");
}

}  // namespace

Uncommitted uncommitted_in(std::string_view snapshot) {
  take_until(snapshot, ":");
  Uncommitted found{std::stoll(std::string(take_until(snapshot, ":")))};
  while (!snapshot.empty())
    found.open.push_back(std::stoll(std::string(take_until(snapshot, ","))) & 0xffffffff);
  return found;
}

std::vector<Observation> observe_tables(pg::Connection& connection, std::span<const ObservedTable> tables,
                                        ServerReader& reader) {
  const auto asked = Stopwatch::now();
  // The catalog is read last, while the tables are still locked.
  const std::vector<pg::Rows> answers =
      reader.read_all(connection, [&] { return observations_sql(tables, reader); },
                      {.access = access_for(tables[0].spec), .afterwards = catalog_versions_sql(tables)});
  const pg::Rows& rows = answers[0];
  constexpr int first = ServerReader::column_count;
  std::vector<Observation> all(tables.size(), {.maximum = {.clock = Time(Duration(rows.integer(0, first)))},
                                               .snapshot = rows.text(0, 0),
                                               .server = ServerReader::parse(rows),
                                               .writers = uncommitted_in(rows.view(0, 0))});
  for (int row = 0; row < rows.size(); ++row) {
    const auto place = static_cast<int>(rows.integer(row, first + 1));
    Observation& seen = all[place];
    seen.catalog_version = answers[1].text(place, 0);
    seen.storage = {seen.server.system, tables[place].shape.oid,
                    rows.is_null(row, first + 2) ? 0 : rows.integer(row, first + 2)};
    seen.partitions = rows.integer(row, first + 3);
    seen.maximum.value = rows.maybe(row, first + 4);
    seen.null_rows = rows.integer(row, first + 5);
    seen.maximum.clock_floor = rows.maybe(row, first + 6);
    seen.future_rows = rows.integer(row, first + 7);
    if (!rows.is_null(row, first + 8)) seen.top = top_digest_of(rows.view(row, first + 8), asked);
  }
  return all;
}

Observation observe_table(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                          ServerReader& reader, const ObservationBounds& bounds) {
  std::array table{ObservedTable{spec, shape, bounds}};
  try {
    Observation seen = std::move(observe_tables(connection, table, reader)[0]);
    if (seen.maximum.value || !bounds.likely_least) return seen;
  } catch (const pg::Failure& failure) {
    // The cursor may have a new type, of which the bound is no value.
    if (!bounds.likely_least || !failure.blames_values()) throw;
  }
  table[0].bounds.likely_least.reset();
  return std::move(observe_tables(connection, table, reader)[0]);
}

}  // namespace rowcall
