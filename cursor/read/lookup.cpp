#include "cursor/read/lookup.hpp"

#include <fmt/core.h>

#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Sql;

std::optional<FoundRow> first_row(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                  const Sql& choice) try {
  const auto rows =
      pg::read_all(connection,
                   {Sql("SELECT pg_catalog.row_to_json(r.*), s.\"rowcall wanted\" FROM (SELECT ")
                    << column_list(identifiers_of(shape.columns)) << ", " << condition_sql(spec.where)
                    << " AS \"rowcall wanted\" FROM " << spec.name << choice << " LIMIT 1) s"
                    << row_join_sql(shape.columns)},
                   {.access = access_for(spec), .is_large = true})[0];
  if (rows.empty()) return std::nullopt;
  return FoundRow{on_one_line(rows.text(0, 0)), rows.flag(0, 1)};
} catch (const pg::Failure& failure) {
  if (!may_come_from_a_value(failure)) throw;
  // A caller would take some of these for an outage, and wait for its end.
  throw Error(fmt::format("the server cannot send the row of {}: {}", spec.name.text(), failure.what()));
}

}  // namespace

std::optional<FoundRow> find_row(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                 const Json& key) {
  if (shape.key.empty()) {
    throw Error(fmt::format("{} has no primary key, so a row cannot be looked up", spec.name.text()),
                "name the columns that identify a row, as in key = [\"id\"]");
  }
  Sql choice(" WHERE true");
  for (const Column& column : shape.key) {
    const Json* value = key.find(column.name.name());
    if (value == nullptr) throw Error(fmt::format("the key has no \"{}\"", column.name.name()));
    choice << " AND ";
    if (column.kind || !column.operator_schema) {
      choice << compare_sql(column, "=", value->text());
    } else {
      // JSON spells an array or a composite value in another way than SQL does.
      const pg::Param record{Json(Json::Object{{"v", *value}}).dump()};
      choice << same_key_sql(column, Sql("SELECT v FROM pg_catalog.json_to_record(")
                                         << record << ") key(v " << column.type << ")");
    }
  }
  return first_row(connection, spec, shape, choice);
}

std::optional<std::string> newest_row(pg::Connection& connection, const TableSpec& spec,
                                      const TableShape& shape) {
  Sql choice = Sql(" WHERE ") << condition_sql(spec.where);
  if (shape.cursor) {
    choice << " AND " << shape.cursor->name << " IS NOT NULL ORDER BY " << shape.cursor->name << " DESC";
  } else if (!shape.key.empty()) {
    choice << " ORDER BY " << shape.key[0].name << " DESC";
  }
  auto found = first_row(connection, spec, shape, choice);
  return found ? std::optional(std::move(found->row)) : std::nullopt;
}

}  // namespace rowcall
