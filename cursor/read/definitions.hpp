#pragma once

#include "cursor/read/read_proof.hpp"

// What the catalog still shows of the migrations that a table has been through.
namespace rowcall {

// The table is a stored one. `was_rewritten` tells whether it has been since the column was added.
FirstValue read_first_value(const TableConnection& connection, const TableShape& shape, const Column& added,
                            bool was_rewritten);

Definers read_definers(const TableConnection& connection, const TableShape& shape);

}  // namespace rowcall
