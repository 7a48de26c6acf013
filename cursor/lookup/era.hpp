#pragma once

#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Gives a text that changes with a restore or a failover, after which transaction ids may be used again.
std::string era_of(pg::Connection& connection, const TableSpec& spec, std::int64_t oid);

}  // namespace rowcall
