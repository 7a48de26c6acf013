#include "cursor/row_sql.hpp"

#include <algorithm>

namespace rowcall {

using pg::Sql;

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

std::vector<std::string> names_of(const std::vector<pg::Identifier>& identifiers) {
  std::vector<std::string> names(identifiers.size());
  std::ranges::transform(identifiers, names.begin(), &pg::Identifier::name);
  return names;
}

// Hashing each column apart takes 0.6 of the time of ROW(...)::text, which quotes and copies them all.
// The seeds keep values from cancelling out or changing places unnoticed.
Sql hash_sql(std::span<const pg::Identifier> names) {
  Sql hash("(");
  for (int seed = 0; const auto& name : names) {
    if (++seed > 1) hash << "#";
    hash << "coalesce(hashtextextended(" << name << "::text COLLATE \"C\"," << pg::Param{std::to_string(seed)}
         << "),0)";
  }
  return hash << ")";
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

pg::Access access_for(const TableSpec& spec) {
  return spec.allow_row_security ? pg::Access::read_filtered : pg::Access::read;
}

std::string on_one_line(std::string_view json) {
  std::string line(json);
  if (json.find('\n') != std::string_view::npos || json.find('\r') != std::string_view::npos) {
    std::ranges::replace_if(
        line, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  }
  return line;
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
