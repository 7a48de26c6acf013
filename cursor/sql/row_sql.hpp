#pragma once

#include <span>

#include "cursor/catalog/widening.hpp"
#include "cursor/stored/position.hpp"

// The pieces that all statements about a table's rows are made of.
namespace rowcall {

// Appends a comma, unless the list is empty.
pg::Sql& next_item(pg::Sql& list);
pg::Sql column_list(std::span<const pg::Identifier> names);
std::vector<pg::Identifier> identifiers_of(const std::vector<Column>& columns);

// Gives a 64-bit hash of these columns' text.
pg::Sql hash_sql(std::span<const pg::Identifier> names);
// Gives the same hash, but also takes a bytea that is too large to be made text.
pg::Sql hash_sql(const std::vector<Column>& columns);

// Gives the hash that these columns had under their former types.
pg::Sql hash_sql(const std::vector<FormerColumn>& columns, const std::string& zone);
// Gives the same hash of values that are already text.
pg::Sql hash_of_texts(const std::vector<pg::Sql>& texts);

// Compares two values of the column's type as ORDER BY does, with "<", "<=", "=", ">=" or ">". Every
// comparison of a cursor or key needs this: a bare operator is looked up in the search path, and may be
// another type's.
pg::Sql compare_sql(const Column& column, const pg::Sql& left, pg::Literal operation, const pg::Sql& right);
// Compares the column itself with a value, which is the server's text.
pg::Sql compare_sql(const Column& column, pg::Literal operation, const std::string& value);
// Holds if the column has a value between the first values of the two positions.
pg::Sql between_sql(const Column& column, const Position& after, const Position& upto);
// Compares the first columns with as many values, as rows compare. The comparison holds if any of the results
// does. They exclude each other, and each is one range of an index. Built-in types give just one.
std::vector<pg::Sql> compare_row_sql(std::span<const Column> columns, pg::Literal operation,
                                     std::span<const std::string> values);
pg::Sql any_of_sql(const std::vector<pg::Sql>& conditions);
// Finds a key that the server has spelled. If the column has no `operator_schema`, the value must be text.
pg::Sql same_key_sql(const Column& column, const pg::Sql& value);
// Gives a relation `k` with these columns, and a row for each JSON object. A column that has no
// `operator_schema` is text there.
pg::Sql records_sql(const std::vector<Column>& columns, std::span<const std::string> objects);

// Casts the value if the server could not otherwise find the operators of the column's type.
pg::Sql typed_sql(const Column& column, const pg::Sql& value);

// The result is true or false, never NULL. An empty condition is true.
pg::Sql condition_sql(std::string_view configured);
// Joined to a subquery named s, this makes `row_to_json(r)` the row with just these columns.
pg::Sql row_join_sql(const std::vector<Column>& columns);

pg::Access access_for(const TableSpec& spec);

// Tells whether a value in one row can be the cause. A type's own functions make its text and JSON, and may
// raise any error, so this rules out only the trouble of the server, the role or the table.
bool may_come_from_a_value(const pg::Failure& failure);

// Nothing could parse such a row, so it must fail alone before anything tries.
bool is_too_deep(std::string_view json);
// A json column keeps the line breaks that it was written with.
std::string on_one_line(std::string json);
// Gives a cursor value as `row_to_json` writes it.
Json cursor_as_json(const TableShape& shape, std::string value);

}  // namespace rowcall
