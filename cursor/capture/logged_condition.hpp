#pragma once

#include <set>
#include <span>

#include "cursor/catalog/table_shape.hpp"

// Has the server test a condition on rows that are in a log, and no longer in their table.
namespace rowcall::capture {

// What the words of a job's `where` show. Only the server could parse it.
struct LoggedCondition {
  std::string text;              // No column in it is qualified by its table's schema.
  std::set<std::string> names;   // Each may be a column's.
  bool takes_whole_row = false;  // As in `is_open(orders)`, `orders.*` or `orders.is_open`.

  static LoggedCondition of(const TableSpec& spec, const TableShape& shape);
};

// These are an entry's row and its texts.
struct LoggedRow {
  std::string_view json;
  std::string_view texts;
};

enum class Verdict { holds, fails, lacks_value, raises };

// The condition names only these columns. Both throw pg::Failure unless a row is to blame.
std::vector<Verdict> test_rows(pg::Connection& connection, const TableSpec& spec, const pg::Sql& condition,
                               const std::vector<Column>& columns, std::span<const LoggedRow> rows);
// The columns are columns_of_where().
std::vector<Verdict> test_where(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                                const std::vector<Column>& columns, std::span<const LoggedRow> rows);

// Other values might have passed.
bool may_blame_row(const pg::Failure& failure);

}  // namespace rowcall::capture
