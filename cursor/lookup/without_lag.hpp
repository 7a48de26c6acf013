#pragma once

#include <functional>

#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Tells how far the server had come that a table was last read from.
using LastRead = std::function<TableMemory()>;
LastRead last_saved_read(const TableSpec& spec, std::string table);

// For a read outside the job's polls. A standby that lacks what those have read would show a new row as gone,
// so the read is then made again. Throws a Failure of kind `unreachable` if no server has caught up.
pg::Rows read_without_lag(pg::Connection& connection, const LastRead& last_read, const pg::Sql& statement,
                          const pg::ReadOptions& options);

}  // namespace rowcall
