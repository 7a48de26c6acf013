#include "cursor/sql/row_sql.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/event/json_writing.hpp"

namespace rowcall {

using pg::Sql;

namespace {

// Two digits for each byte of a larger bytea would pass the server's limit of 1 GiB for a text.
constexpr pg::Literal largest_printable_bytea = "536870908";

Sql text_to_hash(const Column& column, const Sql& value) {
  Sql text = Sql(value) << "::text";
  if (!column.has_type("bytea")) return text;
  const Sql size = Sql("octet_length(") << value << ")";
  return Sql("CASE WHEN ") << size << " > " << largest_printable_bytea << " THEN " << size << "::text ELSE "
                           << text << " END";
}

Sql operator_sql(const pg::Identifier& schema, pg::Literal operation) {
  return Sql(" OPERATOR(") << schema << "." << operation << ") ";
}

// A row comparison names one operator for all its columns, so they must have the same `operator_schema`.
Sql compare_run_sql(std::span<const Column> columns, pg::Literal operation,
                    std::span<const std::string> values) {
  const std::optional<pg::Identifier>& schema = columns[0].operator_schema;
  if (values.size() == 1 || !schema) return compare_sql(columns[0], operation, values[0]);
  Sql left;
  Sql right;
  for (std::size_t place = 0; place < values.size(); ++place) {
    next_item(left) << typed_sql(columns[place], Sql() << columns[place].name);
    next_item(right) << typed_sql(columns[place], Sql() << pg::Param{values[place]});
  }
  return Sql("((") << left << ")" << operator_sql(*schema, operation) << "(" << right << "))";
}

}  // namespace

Sql& next_item(Sql& list) {
  return list.empty() ? list : list << ", ";
}

Sql column_list(std::span<const pg::Identifier> names) {
  Sql list;
  for (const auto& name : names) next_item(list) << name;
  return list;
}

std::vector<pg::Identifier> identifiers_of(const std::vector<Column>& columns) {
  std::vector<pg::Identifier> names;
  names.reserve(columns.size());
  for (const Column& column : columns) names.push_back(column.name);
  return names;
}

Sql hash_sql(std::span<const pg::Identifier> names) {
  std::vector<Sql> texts;
  texts.reserve(names.size());
  for (const auto& name : names) texts.push_back(Sql() << name << "::text");
  return hash_of_texts(texts);
}

Sql hash_sql(const std::vector<Column>& columns) {
  std::vector<Sql> texts;
  texts.reserve(columns.size());
  for (const Column& column : columns) texts.push_back(text_to_hash(column, Sql() << column.name));
  return hash_of_texts(texts);
}

Sql hash_sql(const std::vector<FormerColumn>& columns, const std::string& zone) {
  std::vector<Sql> texts;
  texts.reserve(columns.size());
  for (const FormerColumn& former : columns)
    texts.push_back(text_to_hash(former.column, former.value_sql(zone)));
  return hash_of_texts(texts);
}

// Hashing each column apart takes 0.6 of the time of ROW(...)::text, which quotes and copies them all.
// The seeds keep values from cancelling out or changing places unnoticed.
Sql hash_of_texts(const std::vector<Sql>& texts) {
  Sql hash("(");
  for (int seed = 0; const Sql& text : texts) {
    if (++seed > 1) hash << "#";
    hash << "coalesce(hashtextextended(" << text << " COLLATE \"C\"," << pg::number(seed) << "),0)";
  }
  return hash << ")";
}

// Left to itself, the server could not find the operators of a composite type or of a domain over an enum.
Sql typed_sql(const Column& column, const Sql& value) {
  Sql typed = Sql("(") << value << ")";
  if (!column.kind) typed << "::" << column.type;
  return typed;
}

Sql compare_sql(const Column& column, const Sql& left, pg::Literal operation, const Sql& right) {
  if (column.operator_schema) {
    return Sql("(") << typed_sql(column, left) << operator_sql(*column.operator_schema, operation)
                    << typed_sql(column, right) << ")";
  }
  // Arrays compare by the btree class of their elements, which then needs no name, but no index serves that.
  // Each inner CASE gives its value the base type of `left`.
  return Sql("(CASE WHEN pg_catalog.num_nulls(")
         << left << ") = 0 THEN ARRAY[CASE WHEN true THEN " << left << " END] " << operation
         << " ARRAY[CASE WHEN false THEN " << left << " WHEN true THEN " << right << " END] END)";
}

Sql compare_sql(const Column& column, pg::Literal operation, const std::string& value) {
  return compare_sql(column, Sql() << column.name, operation, Sql() << pg::Param{value});
}

Sql between_sql(const Column& column, const Position& after, const Position& upto) {
  using pg::Literal;
  Sql sql = after.values.empty()
                ? Sql() << column.name << " IS NOT NULL"
                : compare_sql(column, after.before ? Literal(">=") : Literal(">"), after.values[0]);
  if (upto.values.empty()) return sql;
  return sql << " AND " << compare_sql(column, upto.before ? Literal("<") : Literal("<="), upto.values[0]);
}

std::vector<Sql> compare_row_sql(std::span<const Column> columns, pg::Literal operation,
                                 std::span<const std::string> values) {
  const pg::Literal strictly = operation.text.starts_with('<') ? pg::Literal("<") : pg::Literal(">");
  std::vector<Sql> ranges;
  Sql tied;  // The columns before `start` equal their values.
  for (std::size_t start = 0, end = 0; start < values.size(); start = end) {
    const std::optional<pg::Identifier>& schema = columns[start].operator_schema;
    end = start + 1;
    while (end < values.size() && schema && columns[end].operator_schema == schema) ++end;
    const auto compare = [&](pg::Literal how) {
      return compare_run_sql(columns.subspan(start), how, values.subspan(start, end - start));
    };
    const bool is_last = end == values.size();
    if (is_last || operation.text != "=")
      ranges.push_back(Sql(tied) << compare(is_last ? operation : strictly));
    tied << compare("=") << " AND ";
  }
  return ranges;
}

Sql any_of_sql(const std::vector<Sql>& conditions) {
  Sql any;
  for (const Sql& condition : conditions) (any.empty() ? any : any << " OR ") << condition;
  return any.empty() ? Sql("false") : Sql("(") << any << ")";
}

// Where no index can serve, text compares many times faster than arrays do.
Sql same_key_sql(const Column& column, const Sql& value) {
  if (column.operator_schema) return compare_sql(column, Sql() << column.name, "=", value);
  return Sql("(") << column.name << "::text = " << value << ")";
}

Sql records_sql(const std::vector<Column>& columns, std::span<const std::string> objects) {
  Sql types;
  for (const Column& column : columns)
    next_item(types) << column.name << " " << (column.operator_schema ? Sql() << column.type : Sql("text"));
  return Sql("pg_catalog.json_to_recordset(")
         << pg::Param{fmt::format("[{}]", fmt::join(objects, ","))} << ") k(" << types << ")";
}

Sql condition_sql(std::string_view configured) {
  if (configured.empty()) return Sql("true");
  // The line break ends a trailing "-- comment".
  return Sql("((") << pg::Configured{configured} << "\n) IS TRUE)";
}

Sql row_join_sql(const std::vector<Column>& columns) {
  Sql list;
  for (const Column& column : columns) next_item(list) << "s." << column.name;
  return Sql(", LATERAL (SELECT ") << list << ") r";
}

bool may_come_from_a_value(const pg::Failure& failure) {
  using enum pg::Cause;
  return failure.kind() == pg::Failure::Kind::refused && !failure.is_servers_trouble() &&
         !failure.is(none, conflict, timeout, locked, no_right, missing_table, missing_column,
                     bad_column_reference);
}

pg::Access access_for(const TableSpec& spec) {
  return spec.allow_row_security ? pg::Access::read_filtered : pg::Access::read;
}

bool is_too_deep(std::string_view json) {
  if (std::ssize(json) <= std::ptrdiff_t{2} * Json::max_depth) return false;
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < json.size() && depth <= Json::max_depth; ++at) {
    if (quoted) at = std::min(find_json_special(json, at), json.size() - 1);
    const char c = json[at];
    if (c == '\\') ++at;
    if (c == '"') quoted = !quoted;
    if (!quoted) depth += int(c == '[' || c == '{') - int(c == ']' || c == '}');
  }
  return depth > Json::max_depth;
}

std::string on_one_line(std::string json) {
  if (json.find('\n') != std::string::npos || json.find('\r') != std::string::npos)
    std::ranges::replace_if(
        json, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  return json;
}

Json cursor_as_json(const TableShape& shape, std::string value) {
  const CursorKind kind = *shape.cursor->kind;
  const bool is_number = kind == CursorKind::integer || kind == CursorKind::numeric;
  if (is_number && value.find_first_of("IN") == std::string::npos) return Json::number(value);
  if (const auto space = value.find(' ');
      is_clock(kind) && kind != CursorKind::date && space != std::string::npos) {
    value[space] = 'T';
    if (kind == CursorKind::timestamptz) value.insert(value.rfind('+') + 3, ":00");
  }
  return value;
}

}  // namespace rowcall
