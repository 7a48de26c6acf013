#include "cursor/lookup/rows.hpp"

#include <fmt/format.h>

#include <utility>

#include "core/event/key_text.hpp"
#include "cursor/lookup/without_lag.hpp"
#include "cursor/read/page.hpp"
#include "cursor/sql/exact_values.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

using pg::Sql;

// The first column has the content, and the second whether it passes `where`.
FoundRow found_row(const TableSpec& spec, const pg::Rows& rows, int row) {
  const auto [json, exact] = split_exact_values(spec, rows.view(row, 0));
  return {on_one_line(std::string(json)), rows.flag(row, 1), std::string(exact)};
}

// `choice` follows the table's name, and `among` the subquery `s` that has the row.
std::vector<FoundRow> chosen_rows(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                  const Sql& choice, const Sql& among, bool in_text_form) {
  const Sql content = in_text_form
                          ? text_form_sql(shape)
                          : with_exact_values_sql(spec, shape, Sql("pg_catalog.row_to_json(r.*)::text"));
  const auto rows =
      read_without_lag(connection, last_saved_read(spec, spec.name.text()),
                       Sql("SELECT ") << content << ", s.\"rowcall wanted\" FROM (SELECT "
                                      << column_list(identifiers_of(shape.columns)) << ", "
                                      << condition_sql(spec.where) << " AS \"rowcall wanted\" FROM "
                                      << spec.name << choice << ") s" << row_join_sql(shape.columns) << among,
                       {.access = access_for(spec), .is_large = true});
  std::vector<FoundRow> found;
  found.reserve(rows.size());
  for (int row = 0; row < rows.size(); ++row) found.push_back(found_row(spec, rows, row));
  return found;
}

// For a job with a mirror, this must choose just one row, since all come in their text form if any has no
// JSON.
std::vector<FoundRow> chosen_rows_or_error(pg::Connection& connection, const TableSpec& spec,
                                           const TableShape& shape, const Sql& choice, const Sql& among = {},
                                           bool in_text_form = false) try {
  return chosen_rows(connection, spec, shape, choice, among, in_text_form);
} catch (const pg::Failure& failure) {
  if (!may_come_from_a_value(failure)) throw;
  if (spec.reads_exact_values && !in_text_form)
    return chosen_rows_or_error(connection, spec, shape, choice, among, true);
  // A caller would take some of these for an outage, and wait for its end.
  throw Error(fmt::format("the server cannot send the row of {}: {}", spec.name.text(), failure.what()));
}

std::optional<FoundRow> first_row(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                  Sql choice) {
  std::vector<FoundRow> rows = chosen_rows_or_error(connection, spec, shape, choice << " LIMIT 1");
  return rows.empty() ? std::nullopt : std::optional(std::move(rows.front()));
}

// Gives the object's value for each column, or nothing unless all are ones that JSON spells as SQL does.
std::vector<std::string> plain_values(std::string_view object,
                                      const std::vector<std::vector<std::string>>& columns) {
  std::vector<std::string> values;
  for (const std::vector<std::string>& column : columns) {
    const std::string& value = values.emplace_back(key_in_text(object, column));
    if (value.empty() || value[0] == '[' || value[0] == '{') return {};
  }
  return values;
}

}  // namespace

std::vector<KeyAnswer> find_each_row(pg::Connection& connection, const TableSpec& spec,
                                     const TableShape& shape, std::span<const std::string_view> objects) {
  std::vector<KeyAnswer> answers(objects.size());
  std::vector<std::vector<std::string>> names;
  for (const Column& column : shape.key) {
    if (!column.operator_schema || column.has_type("jsonb")) return answers;
    names.push_back({column.name.name()});
  }
  std::vector<std::size_t> asked;
  std::vector<std::string> lists(names.size());
  for (std::size_t index = 0; index < objects.size(); ++index) {
    const std::vector<std::string> values = plain_values(objects[index], names);
    for (std::size_t place = 0; place < values.size(); ++place)
      lists[place].append(1, asked.empty() ? '[' : ',').append(values[place]);
    if (!values.empty()) asked.push_back(index);
  }
  if (asked.empty()) return answers;

  Sql keys;
  Sql key_names;
  Sql match("true");
  for (std::size_t place = 0; const Column& column : shape.key) {
    const auto name = pg::Identifier::from_catalog("rowcall key " + std::to_string(place));
    next_item(keys) << "pg_catalog.json_array_elements_text(" << pg::Param{lists[place++] + ']'} << ")";
    key_names << name << ", ";
    match << " AND " << same_key_sql(column, Sql() << name << "::" << column.type);
  }
  // A key that no index keeps unique may have any number of rows.
  const std::size_t most_rows = 2 * asked.size();
  const pg::Rows rows = read_without_lag(
      connection, last_saved_read(spec, spec.name.text()),
      Sql("SELECT CASE WHEN pg_catalog.octet_length(j) <= ")
          << pg::number(PageSize::most_bytes / asked.size()) << " THEN j END, wanted, nth FROM (SELECT "
          << with_exact_values_sql(spec, shape, Sql("pg_catalog.row_to_json(r.*)::text"))
          << ", s.\"rowcall wanted\", s.\"rowcall nth\" FROM (SELECT "
          << column_list(identifiers_of(shape.columns)) << ", " << condition_sql(spec.where)
          << " AS \"rowcall wanted\", \"rowcall nth\" FROM " << spec.name << ", ROWS FROM (" << keys
          << ") WITH ORDINALITY \"rowcall keys\"(" << key_names << "\"rowcall nth\") WHERE " << match << ") s"
          << row_join_sql(shape.columns) << " LIMIT " << pg::number(most_rows) << ") found(j, wanted, nth)",
      {.access = access_for(spec), .is_large = true});
  for (const std::size_t index : asked) answers[index].is_answered = std::cmp_less(rows.size(), most_rows);
  for (int row = 0; row < rows.size(); ++row) {
    KeyAnswer& answer = answers[asked.at(rows.integer(row, 2) - 1)];
    answer = rows.is_null(row, 0) ? KeyAnswer() : KeyAnswer{true, found_row(spec, rows, row)};
  }
  return answers;
}

void require_key(const TableSpec& spec, const TableShape& shape) {
  if (!shape.key.empty()) return;
  throw Error(fmt::format("{} has no primary key, so a row cannot be looked up", spec.name.text()),
              "name the columns that identify a row, as in key = [\"id\"]");
}

bool is_possible_key(pg::Connection& connection, const TableShape& shape, const Json& key) try {
  const std::string object = key.dump();
  pg::read(connection, Sql("SELECT * FROM ") << records_sql(shape.key, {&object, 1}));
  return true;
} catch (const pg::Failure& failure) {
  if (!failure.blames_values()) throw;
  return false;
}

std::optional<FoundRow> find_row(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                 const Json& key) {
  require_key(spec, shape);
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

std::vector<FoundRow> find_rows(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                const std::vector<Column>& columns, std::span<const std::string> objects) {
  Sql match("s.\"rowcall wanted\"");
  for (const Column& column : columns) {
    const Sql ours = Sql("s.") << column.name;
    const Sql theirs = Sql("k.") << column.name;
    match << " AND "
          << (column.operator_schema ? compare_sql(column, ours, "=", theirs)
                                     : Sql(ours) << "::text = " << theirs);
  }
  const Sql among = Sql(" WHERE EXISTS (SELECT FROM ")
                    << records_sql(columns, objects) << " WHERE " << match << ")";
  if (objects.size() < 2 || !spec.reads_exact_values)
    return chosen_rows_or_error(connection, spec, shape, {}, among);
  try {
    return chosen_rows(connection, spec, shape, {}, among, false);
  } catch (const pg::Failure& failure) {
    if (!may_come_from_a_value(failure)) throw;
  }
  // Only a row that has no JSON may come in its text form, so the rows are halved until that one is alone.
  std::vector<FoundRow> found =
      find_rows(connection, spec, shape, columns, objects.first(objects.size() / 2));
  std::ranges::move(find_rows(connection, spec, shape, columns, objects.subspan(objects.size() / 2)),
                    std::back_inserter(found));
  return found;
}

std::optional<std::vector<FoundRow>> find_rows_by(pg::Connection& connection, const TableSpec& spec,
                                                  const TableShape& shape,
                                                  const std::vector<std::string>& names,
                                                  std::span<const std::string> objects) {
  std::vector<Column> columns;
  for (const std::string& name : names) {
    const Column* column = find_column(shape.columns, name);
    if (column == nullptr) return std::nullopt;
    columns.push_back(*column);
  }
  return columns.empty() ? std::nullopt : std::optional(find_rows(connection, spec, shape, columns, objects));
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
