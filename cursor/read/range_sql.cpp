#include "cursor/read/range_sql.hpp"

#include <functional>

#include "cursor/sql/exact_values.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Identifier;
using pg::number;
using pg::Param;
using pg::Sql;

// The limit on a row's size is one on its JSON, so a row that may be near it is not packed.
constexpr std::size_t largest_packed_row = std::size_t{1} << 20;

Param array_of(const Fingerprints& fingerprints) {
  std::string text;
  for (const Fingerprint fingerprint : fingerprints)
    text.append(text.empty() ? "" : ",").append(std::to_string(fingerprint));
  return {"{" + text + "}"};
}

Sql integer_hash_sql(const Sql& value) {
  return Sql("pg_catalog.hashint8extended(") << value << ", 0) # " << value;
}

Sql position_hash_sql(const std::vector<Column>& columns) {
  if (columns.size() > 1 || columns[0].kind != CursorKind::integer) return hash_sql(identifiers_of(columns));
  return integer_hash_sql(Sql() << columns[0].name);
}

Identifier extra_name(std::size_t place) {
  return Identifier::from_catalog("rowcall extra " + std::to_string(place));
}

// A name in the condition is looked up among the former ones first, and then in the table.
Sql meets_sql(const row_test::Meets& meets) {
  Sql former;
  for (std::size_t at = 0; at < meets.columns.then.size(); ++at) {
    if (meets.columns.now[at].empty() || meets.columns.now[at] == meets.columns.then[at]) continue;
    next_item(former) << Identifier::from_catalog(meets.columns.now[at]) << " AS "
                      << Identifier::from_catalog(meets.columns.then[at]);
  }
  const Sql condition = condition_sql(meets.condition);
  return former.empty()
             ? condition
             : Sql("(SELECT ") << condition << " FROM (SELECT " << former << ") \"rowcall former\")";
}

// An xmin has only 32 bits, so ids are compared by their age. A frozen row's may seem to lie in the future.
Sql written_sql(const row_test::WrittenBy& written) {
  Sql sql = Sql("(xmin = ANY (") << array_of(written.transactions.open) << "::xid[])";
  if (written.transactions.xmax != 0) {
    sql << " OR pg_catalog.age(xmin) BETWEEN 0 AND (SELECT pg_catalog.age("
        << number(written.transactions.xmax) << "::xid8::xid))";
  }
  sql << ") AND NOT xmin = ANY (" << array_of(written.except) << "::xid[])";
  if (!written.or_attached) return sql;
  return Sql("(") << sql
                  << " OR tableoid IN (WITH RECURSIVE attached(oid) AS (SELECT inhrelid FROM "
                     "pg_catalog.pg_inherits WHERE "
                  << sql
                  << " UNION SELECT inhrelid FROM attached JOIN pg_catalog.pg_inherits ON inhparent = oid) "
                     "TABLE attached))";
}

// An oid has no sign, so a frozen row whose age is negative counts as old.
Sql version_counts_sql(pg::Literal xmin, std::int64_t horizon) {
  return Sql("SELECT count(*), (min(pg_catalog.age(")
         << xmin << ")::oid)::int8 <= pg_catalog.age(" << number(horizon)
         << "::xid8::xid) IS TRUE)::int4 FROM ";
}

}  // namespace

RangeSql::RangeSql(const TableSpec& spec, const TableShape& shape, Layout layout)
    : spec_(spec),
      shape_(shape),
      layout_(std::move(layout)),
      position_(identifiers_of(layout_.order)),
      position_columns_(layout_.order) {
  for (const Column& column : shape.key) {
    const auto place = static_cast<int>(std::ranges::find(position_, column.name) - position_.begin());
    if (place == std::ssize(position_)) continue;
    key_places_.push_back(place);
    if (column.nullable) nullable_places_.push_back(place);
  }
  if (key_places_.size() != shape.key.size()) key_places_.clear();
  if (!layout_.hashed.empty()) {
    for (const char* name : {"rowcall hash", "rowcall nth"}) {
      position_.push_back(Identifier::from_catalog(name));
      position_columns_.push_back({.name = position_.back(),
                                   .type = {std::nullopt, Identifier::from_catalog("int8")},
                                   .kind = CursorKind::integer});
    }
  }
}

std::vector<std::string> RangeSql::raw_values(std::span<const std::string> values) const {
  std::vector<std::string> raw(values.begin(), values.end());
  if (shape_.has_unchecked_text) std::ranges::transform(values, raw.begin(), unescape_bytes);
  return raw;
}

Sql RangeSql::comparison(pg::Literal operation, std::span<const std::string> values) const {
  return any_of_sql(compare_row_sql(position_columns_, operation, raw_values(values)));
}

// An index scan stops at a bound on its first column only, so LIMIT does the rest of the work and
// upper_bound_sql() is applied afterwards. `where` is a column, not a filter, for the same reason.
Sql RangeSql::rows_sql(const Position& after, const Position& upto, std::size_t limit, bool with_xmin) const {
  std::vector<Sql> ranges = compare_row_sql(
      position_columns_, after.before ? pg::Literal(">=") : pg::Literal(">"), raw_values(after.values));
  if (ranges.empty()) ranges = {Sql("true")};
  // The planner rules out no partition by a comparison of rows.
  if (after.values.size() > 1 && shape_.lock_cost.tables > 1) {
    const auto first = std::span(after.values).first(1);
    const std::vector<std::string> values = raw_values(after.values);
    ranges = compare_row_sql(std::span(position_columns_).subspan(1), ">", std::span(values).subspan(1));
    for (Sql& tied : ranges) tied << " AND " << comparison("=", first);
    ranges.push_back(comparison(">", first));
  }
  Sql sql = Sql("SELECT ") << column_list(identifiers_of(shape_.columns)) << ", "
                           << condition_sql(spec_.where);
  if (layout_.is_silent) sql << " AND false";
  // The result of each test is one bit, and the first test's is the lowest.
  Sql tests("0");
  for (auto test = layout_.tests.rbegin(); test != layout_.tests.rend(); ++test)
    tests = Sql("(") << tests << " * 2 + ((" << test_sql(*test) << ") IS TRUE)::int4)";
  sql << " AS \"rowcall wanted\", " << tests << " AS \"rowcall tests\"";
  if (layout_.with_xmin || with_xmin) sql << ", xmin AS \"rowcall xmin\"";
  for (std::size_t place = 0; place < layout_.extras.size(); ++place)
    sql << ", " << extra_sql(layout_.extras[place]) << " AS " << extra_name(place);
  if (!layout_.hashed.empty()) sql << ", " << hash_sql(layout_.hashed) << " AS \"rowcall hash\"";
  sql << " FROM " << spec_.name << " WHERE ";
  if (!layout_.filter.empty()) sql << layout_.filter << " AND ";
  if (!upto.values.empty())
    sql << comparison(upto.before ? pg::Literal("<") : pg::Literal("<="), std::span(upto.values).first(1))
        << " AND ";

  if (!layout_.hashed.empty()) {
    sql << (after.values.empty() ? Sql("true") : comparison(">=", std::span(after.values).first(1)));
    sql = Sql("SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY ")
          << position_[0] << ", \"rowcall hash\") AS \"rowcall nth\" FROM (" << sql
          << ") hashed) numbered WHERE ";
    ranges = {any_of_sql(ranges)};
  }
  const Sql first_rows = Sql(" ORDER BY ") << column_list(position_) << " LIMIT " << number(limit) << ")";
  // With OR between the ranges, every page would scan the rows that are tied with `after` from their start.
  Sql scans;
  for (const Sql& range : ranges)
    (scans.empty() ? scans : scans << " UNION ALL ") << "(" << sql << range << first_rows;
  return (ranges.size() == 1 ? scans : Sql("(") << scans << first_rows) << " s";
}

Sql RangeSql::upper_bound_sql(const Position& upto) const {
  if (upto.values.size() < 2) return {};
  return Sql(" WHERE (") << comparison("<=", upto.values) << ") IS NOT FALSE";
}

// To make a value's text is most of the server's work, and its position, its fingerprint and its packed row
// may each need it. A row that is not wanted must cost nothing, and raise no error.
std::vector<Column> RangeSql::columns_printed_once() const {
  std::vector<Column> columns = layout_.by_content && spec_.where.empty() ? shape_.columns : layout_.order;
  std::erase_if(columns, std::not_fn(PackedRow::is_worth_printing_once));
  // A statement has at most 1,664 columns, and a packed row may take 1,200.
  constexpr std::ptrdiff_t most_printed = 300;
  columns.erase(columns.begin() + std::min(most_printed, std::ssize(columns)), columns.end());
  return columns;
}

// Adds those texts to the rows, and whether they may be packed. A column may have got another type since the
// table was described.
Sql RangeSql::printed_rows_sql(const Sql& rows) const {
  Sql sql = Sql("(SELECT *, (SELECT ")
            << catalog_version_sql(Sql("pg_catalog.to_regclass(") << Param{spec_.name.quoted()} << ")",
                                   &shape_)
            << " = " << Param{shape_.catalog_version} << " AND " << PackedRow::casts_are_usual_sql()
            << ") AS \"rowcall packs\"";
  for (const Column& column : printed_)
    sql << ", " << column.name << "::text AS " << PackedRow::text_name(column);
  sql << " FROM " << rows;
  if (!printed_.empty()) sql << " ORDER BY " << column_list(position_) << " OFFSET 0";
  return sql << ") s";
}

Sql RangeSql::fingerprint_sql(Detail detail, bool is_printed) const {
  const auto texts_of = [&](std::vector<Column> columns) {
    for (Column& column : columns) {
      if (is_printed && find_column(printed_, column.name.name()) != nullptr)
        column.name = PackedRow::text_name(column);
    }
    return columns;
  };
  if (layout_.by_content) {
    return Sql("CASE WHEN \"rowcall wanted\" THEN ")
           << hash_sql(texts_of(detail == Detail::position ? shape_.key : shape_.columns)) << " ELSE ~"
           << hash_sql(shape_.key) << " END";
  }
  return position_hash_sql(texts_of(position_columns_));
}

// Equal rows of a table without a key all get the fingerprint of the first.
Sql RangeSql::extra_sql(const RowValue& extra) const {
  const std::string& zone = shape_.timezone;
  if (const auto* column = std::get_if<FormerColumn>(&extra)) return column->value_sql(zone);
  if (std::holds_alternative<ContentHash>(extra)) return hash_sql(shape_.columns);
  const auto& [order, hashed] = std::get<FormerFingerprint>(extra);
  if (hashed.empty())
    return order.size() == 1 && order[0].was_integer() ? integer_hash_sql(order[0].value_sql(zone))
                                                       : hash_sql(order, zone);
  return hash_of_texts(
      {order[0].value_sql(zone) << "::text", hash_sql(hashed, zone) << "::text", Sql("'1'")});
}

Sql RangeSql::test_sql(const RowTest& test) const {
  if (const auto* meets = std::get_if<row_test::Meets>(&test)) return meets_sql(*meets);
  if (const auto* above = std::get_if<row_test::Above>(&test)) {
    return above->place.values.size() < 2
               ? between_sql(above->order[0], above->place, {})
               : any_of_sql(compare_row_sql(above->order, ">", raw_values(above->place.values)));
  }
  if (const auto* others = std::get_if<row_test::NotAmong>(&test)) {
    return Sql("(") << position_hash_sql(others->order) << ") <> ALL (" << array_of(others->fingerprints)
                    << "::int8[])";
  }
  if (const auto* outside = std::get_if<row_test::Outside>(&test)) {
    const Sql value = outside->column.value_sql(shape_.timezone);
    Sql sql("true");
    if (const CursorValue upto = outside->upto.first_value()) {
      sql = compare_sql(outside->column.column, value,
                        outside->upto.before ? pg::Literal(">=") : pg::Literal(">"),
                        Sql() << Param{raw_values({&*upto, 1})[0]});
    }
    if (!outside->runs.empty())
      sql << " AND width_bucket(" << value << "::int8, " << array_of(outside->runs) << "::int8[]) % 2 = 0";
    return Sql("(") << sql << ") IS NOT FALSE";
  }
  const auto* written = std::get_if<row_test::WrittenBy>(&test);
  return written == nullptr ? Sql("false") : written_sql(*written);
}

// The size of a bytea is known without reading it, so a row that is far too large costs the server nothing.
// Such a row gives the least size of its JSON instead.
Sql RangeSql::content_sql(bool packs) const {
  Sql json("pg_catalog.row_to_json(r.*)::text");
  if (packs)
    json = Sql("CASE WHEN \"rowcall packs\" THEN ") << packed_row_.sql() << " ELSE " << json << " END";
  json = with_exact_values_sql(spec_, shape_, json);
  Sql bytes;
  for (const Column& column : shape_.columns) {
    if (column.has_type("bytea")) bytes << " + coalesce(octet_length(s." << column.name << "), 0)";
  }
  if (bytes.empty()) return json;
  bytes = Sql("(0::int8") << bytes << ")";
  return Sql("CASE WHEN ") << bytes << " > " << number(largest_row) << " THEN (2 * " << bytes
                           << ")::text ELSE " << json << " END";
}

Sql RangeSql::page_sql(const Position& after, const Position& upto, const Fingerprints& known,
                       PageSize::Request size, Detail detail, bool packs) const {
  packs = packs && detail == Detail::json && size.bytes_per_row <= largest_packed_row;
  const Sql rows = rows_sql(after, upto, size.rows) << upper_bound_sql(upto);
  Sql listed = Sql("(SELECT *, ") << fingerprint_sql(detail, packs) << " AS \"rowcall fingerprint\"";
  // Keys may be equal although their texts differ, as 1.0 and 1.00 do.
  if (!layout_.is_unique)
    listed << ", rank() OVER (ORDER BY " << column_list(position_) << ") AS \"rowcall rank\"";
  listed << " FROM " << (packs ? printed_rows_sql(rows) : rows);
  // Each row would be hashed once more for the search among the known ones.
  if (layout_.by_content && !known.empty()) listed << " ORDER BY " << column_list(position_) << " OFFSET 0";
  listed << ") s";
  // OFFSET keeps the planner from rendering each row once for every use of its JSON. Without the ORDER BY
  // before it, the planner would forget that the rows are in order, and sort them.
  Sql rendered("(SELECT s.*, CASE WHEN \"rowcall wanted\"");
  if (!known.empty()) rendered << " AND \"rowcall fingerprint\" <> ALL (" << array_of(known) << "::int8[])";
  rendered << " THEN "
           << (detail == Detail::json        ? content_sql(packs)
               : detail == Detail::text_form ? text_form_sql(shape_)
                                             : Sql("'0'"))
           << " END AS \"rowcall json\" FROM " << listed << row_join_sql(shape_.columns) << " ORDER BY "
           << column_list(position_) << " OFFSET 0) s";

  Sql position;
  for (const Column& column : position_columns_) {
    if (packs && find_column(printed_, column.name.name()) != nullptr) {
      const Identifier text = PackedRow::text_name(column);
      next_item(position) << "CASE WHEN \"rowcall packs\" OR " << text << " IS NULL THEN " << text
                          << " ELSE pg_catalog.concat(" << column.name << ") END AS " << text;
    } else {
      next_item(position) << column.name;
    }
  }
  Sql sql = Sql("SELECT ") << position
                           << ", \"rowcall fingerprint\", CASE WHEN octet_length(\"rowcall json\") <= "
                           << number(size.bytes_per_row)
                           << " THEN \"rowcall json\" ELSE octet_length(\"rowcall json\")::text END";
  if (layout_.with_xmin || !layout_.tests.empty() || !layout_.is_unique) sql << ", \"rowcall tests\"";
  if (layout_.with_xmin) sql << ", \"rowcall xmin\"";
  if (!layout_.is_unique) sql << ", \"rowcall rank\"";
  for (std::size_t place = layout_.extras.size(); place-- > 0;) sql << ", " << extra_name(place);
  return sql << " FROM " << rendered << " ORDER BY " << column_list(position_);
}

// IN is planned faster than OR, but it takes its operator from the search path.
Sql RangeSql::at_positions_sql(std::span<const std::string> positions) const {
  const bool is_built_in = std::ranges::all_of(position_columns_, &Column::has_built_in_operators);
  Sql list;
  std::vector<Sql> matches;
  for (const std::string& position : positions) {
    Sql row;
    for (std::size_t place = 0; std::string & value : raw_values(Position::decode(position).values)) {
      const Column& column = position_columns_.at(place++);
      const Sql parameter = Sql() << Param{std::move(value)};
      if (is_built_in) {
        next_item(row) << typed_sql(column, parameter);
      } else {
        (row.empty() ? row : row << " AND ") << same_key_sql(column, parameter);
      }
    }
    if (is_built_in) {
      next_item(list) << "(" << row << ")";
    } else {
      matches.push_back(std::move(row));
    }
  }
  if (list.empty()) return any_of_sql(matches);
  Sql columns;
  for (const Column& column : position_columns_)
    next_item(columns) << typed_sql(column, Sql() << column.name);
  return Sql("(") << columns << ") IN (" << list << ")";
}

// A comparison with NULL is never true, so such a row would hide just past the end of the last page.
std::vector<int> RangeSql::hidden_null_places(const Position& after) const {
  std::vector<int> places;
  std::ranges::copy_if(nullable_places_, std::back_inserter(places), [&](int place) {
    return place < std::ssize(after.values) && position_[place] != spec_.cursor;
  });
  return places;
}

// Puts a search for each such row before the statement.
std::vector<Sql> RangeSql::with_null_checks(const Position& after, Sql statement) const {
  std::vector<Sql> statements;
  for (const int place : hidden_null_places(after)) {
    Sql sql = Sql("SELECT FROM ") << spec_.name << " WHERE " << position_[place] << " IS NULL";
    if (place > 0) sql << " AND " << comparison("=", std::span(after.values).first(place));
    statements.push_back(sql << " LIMIT 1");
  }
  statements.push_back(std::move(statement));
  return statements;
}

Sql RangeSql::digest_sql(const RangeReader::Range& range) const {
  if (range.is_dense) {
    return Sql("SELECT count(*), 0 FROM ")
           << spec_.name << " WHERE " << between_sql(layout_.order[0], range.after, range.upto);
  }
  return Sql("SELECT count(*), sum(")
         << fingerprint_sql(Detail::fingerprint) << ") FROM "
         << rows_sql(range.after, range.upto, range.digest.count + 1) << upper_bound_sql(range.upto);
}

Sql RangeSql::versions_sql(const RangeReader::Range& range, std::int64_t horizon) const {
  return version_counts_sql("\"rowcall xmin\"", horizon)
         << rows_sql(range.after, range.upto, range.digest.count + 1, true) << upper_bound_sql(range.upto);
}

bool RangeSql::is_plain(const RangeReader::Range& range) const {
  const Column& column = position_columns_[0];
  return position_columns_.size() == 1 && layout_.is_unique && column.kind && column.operator_schema &&
         !shape_.has_children && layout_.filter.empty() && !range.after.values.empty() &&
         !range.after.before && !range.upto.values.empty() && !range.upto.before;
}

// To plan a statement for each range would cost as much as to run it.
Sql RangeSql::versions_sql(std::span<const RangeReader::Range> ranges, std::int64_t horizon) const {
  const Column& column = position_columns_[0];
  Sql bounds;
  for (int place = 0; const RangeReader::Range& range : ranges) {
    next_item(bounds) << "(" << number(place++) << "::int4";
    for (const Position* bound : {&range.after, &range.upto})
      bounds << ", " << Param{raw_values(bound->values)[0]} << "::" << column.type;
    bounds << ")";
  }
  const Sql value = Sql("t.") << column.name;
  return Sql("SELECT v.* FROM (VALUES ")
         << bounds << ") b(place, low, high), LATERAL (" << version_counts_sql("t.xmin", horizon)
         << spec_.name << " t WHERE " << compare_sql(column, value, ">", Sql("b.low")) << " AND "
         << compare_sql(column, value, "<=", Sql("b.high")) << ") v ORDER BY b.place";
}

Sql RangeSql::positions_sql(const Sql& condition) const {
  return Sql("SELECT ") << column_list(position_) << " FROM " << spec_.name << " WHERE " << condition;
}

}  // namespace rowcall
