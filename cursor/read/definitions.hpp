#pragma once

#include "cursor/read/read_proof.hpp"

// What the catalog still shows of the migrations that a table has been through.
namespace rowcall {

FirstValue read_first_value(const TableConnection& connection, const TableShape& shape, const Column& added,
                            const TableSince& since);

Glimpse read_glimpse(pg::Connection& connection, const pg::QualifiedName& table);

Definers read_definers(const TableConnection& connection, const TableShape& shape);

}  // namespace rowcall
