#pragma once

#include "cursor/catalog/table_shape.hpp"

// What a trigger has to log of a table for a job.
namespace rowcall::capture {

// Throws Error unless triggers can see all changes of the table.
void require_capturable(const TableSpec& spec, const TableShape& shape);

// Gives the columns that `where` may name, apart from excluded ones.
std::vector<Column> columns_of_where(const TableSpec& spec, const TableShape& shape);
// Gives those and the ones that the job reads, in the table's order.
std::vector<std::string> logged_columns(const TableSpec& spec, const TableShape& shape);
// Gives the columns of `where` that are logged as text too, since their JSON does not tell their values.
std::vector<std::string> columns_as_text(pg::Connection& connection, const TableSpec& spec,
                                         const TableShape& shape);
// Gives a text that changes with the numbers by which a trigger would know the columns to log or leave out.
std::string column_numbering(const TableSpec& spec, const TableShape& shape);

// The job leaves some out, or may come to.
bool chooses_columns(const TableSpec& spec);
// The text of a value such as a regclass depends on the search path.
bool depends_on_search_path(const TableSpec& spec, const TableShape& shape);

}  // namespace rowcall::capture
