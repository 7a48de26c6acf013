#include "cursor/capture/logged_columns.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "cursor/capture/logged_condition.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall::capture {
namespace {

bool is_excluded(const TableShape& shape, const Column& column) {
  return std::ranges::count(shape.excluded, column.name.name()) > 0;
}

// With `columns`, the numbers are of those that are logged. Otherwise a new column is logged too.
std::string chosen_numbers(const TableSpec& spec, const TableShape& shape) {
  const std::vector<std::string> logged = logged_columns(spec, shape);
  std::vector<std::int64_t> numbers;
  for (const Column& column : shape.all_columns) {
    if ((std::ranges::count(logged, column.name.name()) == 0) == spec.columns.empty())
      numbers.push_back(column.number);
  }
  return fmt::format("{}", fmt::join(numbers, ","));
}

}  // namespace

void require_capturable(const TableSpec& spec, const TableShape& shape) {
  const auto excluded =
      std::ranges::find_if(shape.all_columns, std::bind_front(is_excluded, std::cref(shape)));
  if (excluded != shape.all_columns.end() && LoggedCondition::of(spec, shape).takes_whole_row) {
    throw Error(
        fmt::format("`where` takes the whole row of {}, whose excluded column {} never enters the log",
                    spec.name.text(), excluded->name.quoted()),
        "name single columns in it");
  }
  if (shape.is_stored() && !shape.has_unlogged_part) return;
  throw Error(fmt::format("no trigger sees all changes of {}, since {}", spec.name.text(),
                          !shape.is_table()       ? "it is not a table"
                          : shape.has_remote_rows ? "another server has some of its rows"
                                                  : "a crash empties an unlogged table"),
              or_exclude(spec, "poll it, in a job without `capture`"));
}

std::vector<Column> columns_of_where(const TableSpec& spec, const TableShape& shape) {
  const LoggedCondition condition = LoggedCondition::of(spec, shape);
  std::vector<Column> named = shape.all_columns;
  std::erase_if(named, [&](const Column& column) {
    return is_excluded(shape, column) ||
           !(condition.takes_whole_row || condition.names.contains(column.name.name()));
  });
  return named;
}

std::vector<std::string> logged_columns(const TableSpec& spec, const TableShape& shape) {
  const std::vector<Column> of_where = columns_of_where(spec, shape);
  std::vector<std::string> names = names_of(shape.all_columns);
  std::erase_if(names, [&](const std::string& name) {
    return find_column(shape.columns, name) == nullptr && find_column(of_where, name) == nullptr;
  });
  return names;
}

std::vector<std::string> columns_as_text(pg::Connection& connection, const TableSpec& spec,
                                         const TableShape& shape) {
  std::vector<Column> columns = columns_of_where(spec, shape);
  std::erase_if(columns, [&](const Column& column) {
    if (column.has_type("json") || column.has_type("jsonb")) return false;
    if (column.may_hold_money) return column.has_type("money");
    return !pg::read(connection, pg::Sql("SELECT EXISTS (SELECT FROM pg_catalog.pg_cast JOIN "
                                         "pg_catalog.pg_type t ON t.oid = castsource "
                                         "WHERE casttarget = 'pg_catalog.json'::regtype AND typname = ")
                                     << pg::Param{column.type.name.name()} << ")")
                .flag(0, 0);
  });
  return names_of(columns);
}

std::string column_numbering(const TableSpec& spec, const TableShape& shape) {
  return chooses_columns(spec) ? shape.history->last_seen.numbering + ' ' + chosen_numbers(spec, shape) : "";
}

bool chooses_columns(const TableSpec& spec) {
  return !spec.columns.empty() || !spec.excluded_columns.empty();
}

// A composite value may hold one.
bool depends_on_search_path(const TableSpec& spec, const TableShape& shape) {
  return std::ranges::any_of(logged_columns(spec, shape), [&](const std::string& name) {
    const Column& column = *find_column(shape.all_columns, name);
    const std::string& type = column.type.name.name();
    return column.has_type(type) ? type.starts_with("reg") || type.starts_with("_reg")
                                 : column.may_hold_money;
  });
}

}  // namespace rowcall::capture
