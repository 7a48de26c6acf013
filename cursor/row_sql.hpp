#pragma once

#include <span>

#include "cursor/table_shape.hpp"

// The pieces that all statements about a table's rows are made of.
namespace rowcall {

// Appends a comma, unless the list is empty.
pg::Sql& next_item(pg::Sql& list);
pg::Sql column_list(std::span<const pg::Identifier> names);
std::vector<pg::Identifier> identifiers_of(const std::vector<Column>& columns);
std::vector<std::string> names_of(const std::vector<pg::Identifier>& identifiers);

// Gives a 64-bit hash of these columns' text.
pg::Sql hash_sql(std::span<const pg::Identifier> names);
// The result is true or false, never NULL. An empty condition is true.
pg::Sql condition_sql(std::string_view configured);
// Joined to a subquery named s, this makes `row_to_json(r)` the row with just these columns.
pg::Sql row_join_sql(const std::vector<Column>& columns);

pg::Access access_for(const TableSpec& spec);

// A json column keeps the line breaks that it was written with.
std::string on_one_line(std::string_view json);
// Gives a cursor value as `row_to_json` writes it.
Json cursor_as_json(const TableShape& shape, std::string value);

}  // namespace rowcall
