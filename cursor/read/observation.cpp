#include "cursor/read/observation.hpp"

#include <fmt/core.h>

#include "core/text.hpp"
#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Param;
using pg::Sql;

// AT TIME ZONE takes a word such as CET for an abbreviation, which has no summer time. After a colon it can
// only be the name of a zone, as it is to SET.
Sql local_time(const Sql& instant, const TableShape& shape) {
  const std::string& zone = shape.timezone;
  const bool is_word =
      zone.find_first_of("/:0123456789") == std::string::npos && zone != "UTC" && zone != "GMT";
  return Sql("((") << instant << ") AT TIME ZONE " << Param{is_word ? ":" + zone : zone} << "::text)";
}

Sql present_sql(const TableShape& shape) {
  Sql instant("statement_timestamp()");
  if (shape.cursor->kind == CursorKind::timestamptz) return instant;
  return local_time(instant, shape) << "::" << shape.cursor->type;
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
    floor = Sql("least(") << local_time(floor, shape) << ", " << local_time(clock, shape) << lookback << ", "
                          << local_time(Sql(clock) << " + interval '2 hours'", shape)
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
  const bool clock = is_clock(*shape.cursor->kind);
  Sql sql = Sql("SELECT ") << cursor << ", " << (clock ? Sql("'', ''") : row_identity_sql(shape))
                           << " FROM (SELECT ";
  sql << (clock ? Sql() << cursor : column_list(identifiers_of(shape.columns)));
  if (shape.has_xmin) sql << ", xmin";
  sql << " FROM " << spec.name << " WHERE " << cursor;
  if (clock) {
    sql << " <= " << present_sql(shape);
  } else if (shape.cursor->kind == CursorKind::numeric) {
    sql << " < 1e1000";  // NaN and Infinity sort above every number.
  } else {
    sql << " IS NOT NULL";
  }
  return sql << and_at_least(shape, least) << " ORDER BY " << cursor << " DESC LIMIT 1) s";
}

bool is_plain_date(const std::string& value) {
  return value.size() >= 10 && value[4] == '-' && !value.ends_with("BC");
}

bool is_small_whole_number(const std::string& value) {
  return !value.empty() && value.size() <= 18 && value.find_first_not_of("0123456789") == std::string::npos;
}

bool top_row_remains(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                     const CursorProgress& progress) {
  return !pg::read(connection,
                   Sql("SELECT FROM (SELECT ")
                       << row_identity_sql(shape) << " FROM " << spec.name << " WHERE "
                       << compare_sql(*shape.cursor, Sql() << shape.cursor->name, "=",
                                      Sql() << Param{progress.watermarks.top})
                       << ") s(version, hash) WHERE hash = " << Param{progress.evidence.top_hash}
                       << " OR nullif(version, '') = " << Param{progress.evidence.top_xmin} << " LIMIT 1",
                   access_for(spec))
              .empty();
}

Sql observation_sql(const TableSpec& spec, const TableShape& shape, const ServerReader& reader,
                    const ObservationBounds& bounds) {
  const Param sequence{shape.sequence ? std::optional(std::to_string(*shape.sequence)) : std::nullopt};
  Sql sql = Sql("SELECT ") << reader.columns() << ", "
                           << catalog_version_sql(
                                  Sql("pg_catalog.to_regclass(") << Param{spec.name.quoted()} << ")", &shape)
                           << ", pg_catalog.pg_relation_filenode(" << sequence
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
  sql << ", top.*, "
      << (shape.cursor->nullable && !spec.keeps_copy ? count_of(Sql(" IS NULL"), "10000") : Sql("0"));
  // NaN and Infinity have no place among the numbers either.
  if (shape.cursor->kind == CursorKind::numeric && !spec.keeps_copy)
    sql << " + " << count_of(Sql(" >= 1e1000"), "10000");
  if (is_clock(*shape.cursor->kind))
    sql << ", " << clock_floor_sql(spec, shape, reader, bounds.activity_clock) << ", "
        << count_of(Sql(" > ") << present_sql(shape) << and_at_least(shape, bounds.likely_least), "100000");
  return sql << " FROM (SELECT) one LEFT JOIN (" << top_sql(spec, shape, bounds.likely_least)
             << ") top ON true";
}

}  // namespace

// An incarnation is the system, the table, the timeline and the sequence's file, between spaces.
std::string without_timeline(std::string incarnation) {
  const std::size_t start = incarnation.find(' ', incarnation.find(' ') + 1);
  return start == std::string::npos ? incarnation
                                    : incarnation.erase(start, incarnation.find(' ', start + 1) - start);
}

Sql row_identity_sql(const TableShape& shape) {
  return (shape.has_xmin ? Sql("xmin::text, ") : Sql("'', ")) << hash_sql(shape.columns) << "::text";
}

Observation observe_table(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                          ServerReader& reader, const ObservationBounds& bounds) try {
  pg::Rows rows;
  try {
    rows = pg::read(connection, observation_sql(spec, shape, reader, bounds), access_for(spec));
  } catch (const pg::Failure& failure) {
    if (may_come_from_a_value(failure) || !reader.learn_from(failure, connection)) throw;
    rows = pg::read(connection, observation_sql(spec, shape, reader, bounds), access_for(spec));
  }

  constexpr int first = ServerReader::column_count;
  Observation seen{.snapshot = rows.text(0, 0),
                   .catalog_version = rows.text(0, first),
                   .server = ServerReader::parse(rows)};
  seen.incarnation = fmt::format("{} {} {}", seen.server.system, shape.oid, seen.server.life.timeline);
  if (!rows.is_null(0, first + 1)) seen.incarnation += " " + rows.text(0, first + 1);
  seen.maximum.clock = Time(Duration(rows.integer(0, first + 2)));
  seen.partitions = rows.integer(0, first + 3);
  if (!shape.cursor) return seen;
  seen.maximum.value = rows.maybe(0, first + 4);
  if (!seen.maximum.value && bounds.likely_least)
    return observe_table(connection, spec, shape, reader, {bounds.activity_clock});
  seen.top_xmin = rows.text(0, first + 5);
  seen.top_hash = rows.text(0, first + 6);
  seen.null_rows = rows.integer(0, first + 7);
  if (is_clock(*shape.cursor->kind)) {
    seen.maximum.clock_floor = rows.text(0, first + 8);
    seen.future_rows = rows.integer(0, first + 9);
  }
  return seen;
} catch (const pg::Failure& failure) {
  // The cursor may have a new type, of which the bound is no value.
  if (bounds.likely_least && failure.sqlstate().starts_with("22"))
    return observe_table(connection, spec, shape, reader, {bounds.activity_clock});
  if (!may_come_from_a_value(failure) || !shape.cursor || shape.columns.size() == 1) throw;
  // The server cannot hash the top row, so only its cursor and its xmin identify it.
  TableShape narrow = shape;
  narrow.columns = {*shape.cursor};
  return observe_table(connection, spec, narrow, reader, bounds);
}

CursorOrder rank_values(pg::Connection& connection, const Column& cursor,
                        const std::vector<CursorValue>& values) {
  CursorOrder order;
  const bool is_number = cursor.kind == CursorKind::integer || cursor.kind == CursorKind::numeric;
  bool is_certain = true;
  for (const CursorValue& value : values) {
    if (!value) continue;
    order.ranks[*value] = 0;
    // A uuid, and an ISO date in UTC, sort as their bytes do, which is the order of the map.
    is_certain &= cursor.kind == CursorKind::integer || cursor.has_type("uuid") ||
                  (is_number && is_small_whole_number(*value)) ||
                  (is_clock(*cursor.kind) && is_plain_date(*value));
  }
  if (is_certain || order.ranks.size() < 2) {
    for (int place = 0; auto& [value, rank] : order.ranks)
      rank = is_number && is_certain ? std::stoll(value) : place++;
    return order;
  }
  Sql list;
  for (const auto& [value, rank] : order.ranks) next_item(list) << Param{value} << "::" << cursor.type;
  Sql sql("SELECT dense_rank() OVER (ORDER BY value");
  if (cursor.collation) sql << " COLLATE " << *cursor.collation;
  sql << ") FROM unnest(ARRAY[" << list << "]) WITH ORDINALITY s(value, place) ORDER BY place";
  const auto rows = pg::read(connection, sql);
  for (int row = 0; auto& [value, rank] : order.ranks) rank = rows.integer(row++, 0);
  return order;
}

std::string cursor_value(pg::Connection& connection, const TableShape& shape, const std::string& typed) {
  try {
    pg::Transaction transaction(connection, pg::Access::read);
    // A time typed without an offset is in the job's zone.
    transaction.query(Sql("SELECT pg_catalog.set_config('TimeZone', ") << Param{shape.timezone} << ", true)");
    Sql value = Sql() << Param{typed} << "::" << shape.cursor->type;
    const bool zoned = shape.cursor->kind == CursorKind::timestamptz;
    if (zoned) value << " AT TIME ZONE 'UTC'";
    std::string text = transaction.query(Sql("SELECT ") << value).text(0, 0);
    transaction.commit();
    return zoned && is_plain_date(text) ? text + "+00" : text;
  } catch (const pg::Failure& failure) {
    if (!failure.sqlstate().starts_with("22")) throw;
    throw Error(fmt::format("\"{}\" is no value for the cursor \"{}\": {}", typed, shape.cursor->name.name(),
                            failure.what()),
                "give \"now\", \"beginning\" or a value of that column");
  }
}

bool was_set_back(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                  const Observation& seen, const CursorOrder& order, bool has_history,
                  CursorProgress& progress) {
  // A clock goes on whatever happens to the table.
  if (is_clock(*shape.cursor->kind)) return false;
  SetBackEvidence& evidence = progress.evidence;
  const Watermarks& watermarks = progress.watermarks;
  const CursorValue& maximum = seen.maximum.value;
  const CursorValue lowest = watermarks.lowest(order);

  if (!evidence.top_hash.empty()) {
    // The server's history tells better what a failover has done.
    const bool is_same = has_history
                             ? without_timeline(evidence.incarnation) == without_timeline(seen.incarnation)
                             : evidence.incarnation == seen.incarnation;
    // Pointing the job at the right server again ends this, but new rows on the other one do not.
    evidence.is_elsewhere =
        !is_same && (evidence.is_elsewhere || !top_row_remains(connection, spec, shape, progress));
    if (evidence.is_elsewhere) return true;
    // A transaction that was open at the first poll may commit below the base.
    const bool older_than_base = std::ranges::any_of(
        watermarks.floors, [&](const Watermarks::Floor& floor) { return floor.value == progress.base; });
    evidence.set_back = evidence.set_back ||
                        (shape.sequence && !older_than_base && order.below(evidence.last_maximum, maximum) &&
                         order.below(maximum, order.lower(lowest, evidence.last_lowest)));
  }
  evidence.incarnation = seen.incarnation;
  evidence.last_maximum = maximum;
  evidence.last_lowest = lowest;
  if (maximum && !order.below(maximum, watermarks.top)) {
    evidence.top_xmin = seen.top_xmin;
    evidence.top_hash = seen.top_hash;
  }
  return evidence.set_back;
}

}  // namespace rowcall
