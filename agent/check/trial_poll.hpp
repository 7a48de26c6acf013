#pragma once

#include "core/pg/connection.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Polls the table as its job would, but over temporary state and for a few pages only, and throws what the
// job's polls would throw. Some rows are read with their JSON, wherever the job starts.
void try_polling(pg::Connection& connection, TableSpec spec, const TableShape& shape, bool with_xmin);

}  // namespace rowcall
