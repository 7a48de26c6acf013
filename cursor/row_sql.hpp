#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/pg/connection.hpp"
#include "cursor/table_shape.hpp"

// The pieces that all statements about a table's rows are made of.
namespace rowcall {

// "a", "b", "c"
pg::Sql column_list(std::span<const pg::Identifier> names);
std::vector<pg::Identifier> identifiers_of(const std::vector<Column>& columns);

// A 64-bit hash of these columns' text.
pg::Sql hash_sql(std::span<const pg::Identifier> names);
// True or false, never NULL. An empty condition is true.
pg::Sql condition_sql(std::string_view configured);
// Joined to a subquery named s, makes `row_to_json(r)` the row with just these columns.
pg::Sql row_join_sql(const std::vector<Column>& columns);

pg::Access access_for(const TableSpec& spec);

// A json column keeps the line breaks that it was written with.
std::string on_one_line(std::string_view json);

}  // namespace rowcall
