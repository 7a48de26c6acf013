#pragma once

#include <span>
#include <vector>

#include "core/pg/connection.hpp"
#include "cursor/catalog/table_spec.hpp"

namespace rowcall {

// Gives the tables that a job's entries stand for now: each name as it is, and in a pattern's place its
// matches, sorted by name. A pattern leaves out a table that is excluded or that another entry gives, and
// the partitions and children of those.
// It takes one statement, which needs no right and locks no table, and none if there is no pattern.
// Throws pg::Failure.
std::vector<TableSpec> present_tables(pg::Connection& connection, std::span<const TableSpec> entries);

// Adds `exclude_tables` to the hint about a table that cannot be watched, if a pattern has found it.
std::string or_exclude(const TableSpec& table, std::string hint);

}  // namespace rowcall
