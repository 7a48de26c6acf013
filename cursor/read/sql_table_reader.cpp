#include "cursor/read/sql_table_reader.hpp"

#include <fmt/core.h>

#include "core/put_off.hpp"
#include "core/text.hpp"
#include "cursor/read/definitions.hpp"
#include "cursor/read/observation.hpp"
#include "cursor/read/sql_range_reader.hpp"

namespace rowcall {
namespace {

using pg::Param;
using pg::Sql;

// A snapshot lists no subtransaction, and on a standby nothing, yet a row's xmin may be either's. So the
// server is also asked about each recent id.
constexpr pg::Literal uncommitted_sql = R"(
SELECT xmax, id % 4294967296
FROM pg_catalog.pg_current_snapshot() s, CAST(pg_catalog.pg_snapshot_xmax(s)::text AS int8) xmax
LEFT JOIN LATERAL (
  SELECT pg_catalog.pg_snapshot_xip(s)::text::int8 UNION
  SELECT id FROM generate_series(greatest(pg_catalog.pg_snapshot_xmin(s)::text::int8, xmax - 500000), xmax - 1) id
  WHERE pg_catalog.pg_xact_status(id::text::xid8) = 'in progress') open(id) ON true)";

// A time in whole seconds may have been typed, and a uuid without a default may be another table's key.
Sql birthmarks_sql(const TableShape& shape) {
  constexpr int most_marks = 3;
  Sql marks("concat_ws(' ', NULL");
  for (int count = 0; const Column& column : shape.columns) {
    const bool is_time = column.kind == CursorKind::timestamp || column.kind == CursorKind::timestamptz;
    const bool is_random = column.has_type("uuid") && column.has_default;
    if ((!is_time && !is_random) || ++count > most_marks) continue;
    if (is_random) {
      marks << ", pg_catalog.hashtext(" << column.name << "::text)";
    } else {
      marks << ", CASE WHEN date_trunc('second', " << column.name << ") <> " << column.name
            << " THEN date_part('microseconds', " << column.name << ")::int8 END";
    }
  }
  return marks << ")";
}

Sql traits_sql(const TableShape& shape) {
  constexpr std::size_t most_traits = 4;
  std::vector<Column> columns = shape.columns;
  std::erase_if(columns, [&](const Column& column) {
    return !column.kind || find_column(cursor_then_key(shape), column.name.name()) != nullptr;
  });
  std::stable_partition(columns.begin(), columns.end(),
                        [](const Column& column) { return column.kind == CursorKind::text; });
  Sql traits("concat_ws(' ', NULL");
  for (const Column& column : std::span(columns).first(std::min(columns.size(), most_traits)))
    traits << ", pg_catalog.hashtext(" << column.name << "::text COLLATE \"C\") >> 8";
  return traits << ")";
}

std::vector<std::int64_t> numbers_in(std::string_view text) {
  std::vector<std::int64_t> numbers;
  while (!text.empty()) numbers.push_back(std::stoll(std::string(take_until(text, " "))));
  return numbers;
}

bool is_plain_date(const std::string& value) {
  return value.size() >= 10 && value[4] == '-' && !value.ends_with("BC");
}

bool is_small_whole_number(const std::string& value) {
  return !value.empty() && value.size() <= 18 && value.find_first_not_of("0123456789") == std::string::npos;
}

}  // namespace

std::shared_ptr<const ActivityReading> SqlTableReader::activity(Stopwatch::time_point moment) {
  auto reading = early_ && early_->activity ? early_->activity : probe_.read_since(moment, *connection_);
  server_started_ = reading->server.life.started;
  return reading;
}

std::shared_ptr<const ActivityReading> SqlTableReader::activity_on(const ServerState& server) {
  auto reading = probe_.read_since(Stopwatch::now(), *connection_);
  // Another job may have shared its reading of another of the hosts, or a pooler have chosen one.
  for (int tries = 0; reading->server.life.started != server.life.started; ++tries) {
    ReadProof::limit_tries(tries);
    reading = ActivityProbe().read_since({}, *connection_);
  }
  return reading;
}

Uncommitted SqlTableReader::uncommitted() {
  const pg::Rows rows = read(Sql(uncommitted_sql));
  Uncommitted found{rows.integer(0, 0)};
  for (int row = 0; row < rows.size() && !rows.is_null(row, 1); ++row)
    found.open.push_back(rows.integer(row, 1));
  return found;
}

std::string SqlTableReader::database() {
  return read(Sql("SELECT current_database()")).text(0, 0);
}

Glimpse SqlTableReader::glimpse() {
  return read_glimpse(*connection_, spec_.name);
}

const TableShape& SqlTableReader::describe(const ColumnHistory& history) {
  top_check_.reset();
  proof_.reset();
  if (early_ && early_->entry)
    return shape_ = describe_table(*connection_, spec_, history, *std::exchange(early_->entry, std::nullopt));
  return shape_ = describe_table(*connection_, spec_, &history);
}

void SqlTableReader::require_access() {
  read(Sql("SELECT ") << column_list(identifiers_of(shape_.columns)) << " FROM ONLY " << spec_.name
                      << " WHERE false");
}

void SqlTableReader::take_turn() {
  if (take_turn_) take_turn_(server_started_, shape_.lock_cost);
}

Observation SqlTableReader::observe(const ObservationBounds& bounds) {
  take_turn();
  const auto early = std::move(early_);
  Observation seen = early && early->seen
                         ? std::move(*early->seen)
                         : observe_table(*connection_, spec_, shape_, probe_.server_reader(), bounds);
  proof_ = std::make_unique<ReadProof>(spec_, shape_, probe_.server_reader(), seen.server);
  return seen;
}

FirstValue SqlTableReader::first_value(const Column& added, const TableSince& since) {
  return read_first_value(connection(), shape_, added, since);
}

Definers SqlTableReader::definers() {
  return read_definers(connection(), shape_);
}

std::vector<std::int64_t> SqlTableReader::partitions() {
  const pg::Rows rows =
      read(Sql("WITH RECURSIVE parts(oid) AS (SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = ")
           << pg::number(shape_.oid)
           << "::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, parts WHERE inhparent = parts.oid) "
              "SELECT oid::int8 FROM parts ORDER BY 1");
  std::vector<std::int64_t> oids(rows.size());
  for (int row = 0; row < rows.size(); ++row) oids[row] = rows.integer(row, 0);
  return oids;
}

TopChecks::Check& SqlTableReader::top_check(const CursorValue& maximum) {
  if (!top_check_ || top_check_->first != maximum)
    top_check_.emplace(maximum, probe_.top_checks().of(spec_, shape_, maximum));
  return *top_check_->second;
}

std::optional<TopDigest> SqlTableReader::top_digest(const CursorValue& maximum,
                                                    Stopwatch::time_point moment) try {
  TopChecks::Check& check = top_check(maximum);
  if (const auto shared = probe_.top_checks().read_with_others(check, moment, *connection_)) return shared;
  take_turn();
  return probe_.top_checks().read_alone(check, *connection_);
} catch (const pg::Failure& failure) {
  if (failure.kind() != pg::Failure::Kind::refused || failure.is(pg::Cause::locked)) throw;
  return std::nullopt;
}

std::unique_ptr<RangeReader> SqlTableReader::ranges(Layout layout) {
  return std::make_unique<SqlRangeReader>(*connection_, spec_, shape_, page_size_, std::move(layout),
                                          connection().proof);
}

Sightings SqlTableReader::sight(const std::vector<Column>& order, const std::vector<Position>& positions,
                                const std::vector<FormerColumn>& hashed, ServerState& server) try {
  const Sql sighting = Sql(shape_.has_xmin ? pg::Literal("xmin::text, ") : pg::Literal("'', "))
                       << (hashed.empty() ? Sql("''") : hash_sql(hashed, shape_.timezone)) << "::text, "
                       << birthmarks_sql(shape_) << ", " << traits_sql(shape_);
  std::vector<Sql> matches(positions.size(), Sql("true"));
  for (std::size_t index = 0; index < positions.size(); ++index) {
    for (std::size_t place = 0; place < std::min(order.size(), positions[index].values.size()); ++place)
      matches[index] << " AND " << compare_sql(order[place], "=", positions[index].values[place]);
  }
  Sql lookups("SELECT -1, '', '', '', ''");
  Sql source = Sql(sighting) << " FROM " << spec_.name;
  // Without an index, each lookup would scan the table. One scan sets their rows aside, if those are few.
  if (shape_.lacks_cursor_index && !shape_.key.empty() && positions.size() > 1 &&
      std::ranges::all_of(positions,
                          [&](const Position& each) { return each.values.size() >= order.size(); })) {
    const Sql names(R"("rowcall 1", "rowcall 2", "rowcall 3", "rowcall 4")");
    const Sql columns = column_list(identifiers_of(order));
    lookups = Sql("WITH \"rowcall rows\"(")
              << columns << ", " << names << ") AS MATERIALIZED (SELECT " << columns << ", " << source
              << " WHERE " << any_of_sql(matches) << ") " << lookups;
    source = Sql(names) << " FROM \"rowcall rows\"";
  }
  // A position that is only a cursor value may have any number of rows.
  for (int index = 0; const Sql& match : matches)
    lookups << " UNION ALL (SELECT " << pg::number(index++) << "::int, " << source << " WHERE " << match
            << " LIMIT 8)";
  const auto rows =
      read(Sql("SELECT ") << probe_.server_reader().columns() << ", s.* FROM (" << lookups << ") s");
  server = ServerReader::parse(rows);
  Sightings found(positions.size());
  constexpr int first = ServerReader::column_count;
  for (int row = 0; row < rows.size(); ++row) {
    const std::int64_t index = rows.integer(row, first);
    if (index < 0) continue;
    RowSighting& seen =
        found[index].emplace_back(RowSighting{rows.text(row, first + 2), rows.text(row, first + 1)});
    seen.birthmarks = numbers_in(rows.view(row, first + 3));
    if (seen.birthmarks.empty()) seen.traits = numbers_in(rows.view(row, first + 4));
  }
  return found;
} catch (const pg::Failure& failure) {
  if (positions.empty() || !may_come_from_a_value(failure)) throw;
  // The server cannot hash one of the rows, so the caller has to go by the server's state alone.
  sight(order, {}, hashed, server);
  return Sightings(positions.size());
}

int SqlTableReader::count_rows(const Column& column, const Position& after, const Position& upto, int most) {
  return read(Sql("SELECT FROM ") << spec_.name << " WHERE " << between_sql(column, after, upto) << " LIMIT "
                                  << pg::number(most))
      .size();
}

CursorValue SqlTableReader::highest(const Column& column, const Position& upto, std::int64_t skipped) {
  const auto found = read(Sql("SELECT ") << column.name << " FROM " << spec_.name << " WHERE "
                                         << between_sql(column, {}, upto)
                                         << " ORDER BY 1 DESC LIMIT 1 OFFSET " << pg::number(skipped));
  return found.empty() ? std::nullopt : found.maybe(0, 0);
}

Sql SqlTableReader::test_sql(const Column& column, const RowTest& test) const {
  return Sql("(") << RangeSql(spec_, shape_, {.order = {column}}).test_sql(test) << ")";
}

// The rows that pass are few or among the newest, so OFFSET keeps the planner from going up the column's
// index.
CursorValue SqlTableReader::lowest_passing(const Column& column, const RowTest& test) {
  Sql passing = Sql("SELECT ") << column.name << " FROM " << spec_.name << " WHERE " << column.name
                               << " IS NOT NULL";
  if (!std::holds_alternative<row_test::Meets>(test))
    passing << " AND " << test_sql(column, test) << " OFFSET 0";
  const auto found = read(Sql("SELECT * FROM (") << passing << ") s ORDER BY 1 LIMIT 1");
  return found.empty() ? std::nullopt : found.maybe(0, 0);
}

CursorValue SqlTableReader::highest_failing(const Column& column, const RowTest& test) {
  const auto found =
      read(Sql("SELECT ") << column.name << " FROM " << spec_.name << " WHERE " << column.name
                          << " IS NOT NULL AND NOT " << test_sql(column, test) << " ORDER BY 1 DESC LIMIT 1");
  return found.empty() ? std::nullopt : found.maybe(0, 0);
}

Tally SqlTableReader::tally(const std::vector<RowTest>& tests) {
  const Column column = cursor_then_key(shape_)[0];
  Sql results("0");
  for (auto test = tests.rbegin(); test != tests.rend(); ++test)
    results = Sql("(") << results << " * 2 + (" << test_sql(column, *test) << " IS TRUE)::int4)";
  const pg::Rows rows = read(Sql("SELECT ") << results << ", count(*) FROM " << spec_.name << " WHERE "
                                            << test_sql(column, tests[0]) << " GROUP BY 1");
  Tally found;
  for (int row = 0; row < rows.size(); ++row) found.rows[rows.integer(row, 0)] = rows.integer(row, 1);
  return found;
}

std::optional<CountedWrites> SqlTableReader::settled_counts() {
  // A session reports its writes within 10 s.
  constexpr std::chrono::seconds longest_delay(11);
  const std::optional<CountedWrites> counted = writes().counted;
  const std::string version = shape_.catalog_version + server_started_;
  if (settling_.second != version) settling_ = {Stopwatch::now(), version};
  if (const Duration left = longest_delay - since(settling_.first); counted && left > Duration(0))
    throw PutOff(Error("the poll waits for the server's statistics of " + spec_.name.text()), left);
  return counted;
}

std::int64_t SqlTableReader::count_writes() {
  return read(
             Sql("WITH RECURSIVE parts(oid) AS (SELECT ")
             << pg::number(shape_.oid)
             << "::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, parts WHERE inhparent = parts.oid) "
                "SELECT sum(pg_catalog.pg_stat_get_tuples_inserted(oid) + "
                "pg_catalog.pg_stat_get_tuples_updated(oid)) FROM parts")
      .integer(0, 0);
}

TableWrites SqlTableReader::writes() {
  TableWrites writes = read_table_writes(connection(), shape_);
  own_count_ = {Stopwatch::now(), writes.count};
  return writes;
}

std::optional<std::string> SqlTableReader::write_count(Stopwatch::time_point moment,
                                                       const std::string& snapshot) {
  const auto shared =
      probe_.write_counts().count_of(shape_, own_count_.first, moment, snapshot, *connection_);
  return shared ? shared : own_count_.second;
}

std::optional<std::string> SqlTableReader::version_digest(Duration rest) {
  return probe_.version_digests().read(*connection_, spec_, version_turns_, rest);
}

// The values are ranked here where that is certain, and otherwise by the server in one statement.
CursorOrder SqlTableReader::rank(const Column& cursor, const std::vector<CursorValue>& values) {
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
  const auto rows = pg::read(*connection_, sql);
  for (int row = 0; auto& [value, rank] : order.ranks) rank = rows.integer(row++, 0);
  return order;
}

std::string SqlTableReader::cursor_value(const std::string& typed) {
  try {
    pg::Transaction transaction(*connection_, pg::Access::read);
    // A time typed without an offset is in the job's zone.
    transaction.query(Sql("SELECT pg_catalog.set_config('TimeZone', ")
                      << Param{shape_.timezone} << ", true)");
    Sql value = Sql() << Param{typed} << "::" << shape_.cursor->type;
    const bool zoned = shape_.cursor->kind == CursorKind::timestamptz;
    if (zoned) value << " AT TIME ZONE 'UTC'";
    std::string text = transaction.query(Sql("SELECT ") << value).text(0, 0);
    transaction.commit();
    return zoned && is_plain_date(text) ? text + "+00" : text;
  } catch (const pg::Failure& failure) {
    if (!failure.is(pg::Cause::bad_value, pg::Cause::bad_encoding)) throw;
    // The server has seen only what was typed, and so quotes no row.
    throw Error(fmt::format("\"{}\" is no value for the cursor \"{}\": {}", typed, shape_.cursor->name.name(),
                            failure.reveal()),
                "give \"now\", \"beginning\" or a value of that column");
  }
}

KeyFilter SqlTableReader::filter_for(std::span<const std::string> keys) {
  Sql values;
  Sql match("true");
  for (std::size_t place = 0; const Column& column : shape_.key) {
    // Under its own name, the value would hide the table's column.
    const auto name = pg::Identifier::from_catalog(fmt::format("rowcall key {}", ++place));
    next_item(values) << column.name << " AS " << name;
    match << " AND " << same_key_sql(column, Sql() << name);
  }
  const auto select = [&](std::span<const std::string> some) {
    return Sql("SELECT ") << values << " FROM " << records_sql(shape_.key, some);
  };

  KeyFilter filter;
  std::vector<std::string> valid;
  for (std::vector parts{keys}; !parts.empty();) {
    const std::span<const std::string> part = parts.back();
    parts.pop_back();
    try {
      const pg::Rows rows = read(select(part));
      valid.insert(valid.end(), part.begin(), part.end());
      for (int row = 0; row < rows.size(); ++row) {
        Position position;
        for (int column = 0; column < std::ssize(shape_.key); ++column)
          position.values.push_back(rows.text(row, column));
        filter.positions.push_back(position.encode());
      }
    } catch (const pg::Failure& failure) {
      if (!failure.blames_values()) throw;
      if (part.size() > 1)
        parts.insert(parts.end(), {part.first(part.size() / 2), part.subspan(part.size() / 2)});
    }
  }
  // The planner expects a hundred records, and to find the first of so many it may walk the whole table.
  if (filter.positions.size() == 1) {
    filter.condition = Sql("true");
    Position key = Position::decode(filter.positions[0]);
    for (auto column = shape_.key.begin(); std::string & value : key.values)
      filter.condition << " AND " << same_key_sql(*column++, Sql() << pg::Param{std::move(value)});
    return filter;
  }
  filter.condition = Sql("EXISTS (SELECT FROM (") << select(valid) << ") k WHERE " << match << ")";
  return filter;
}

}  // namespace rowcall
