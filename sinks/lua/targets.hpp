#pragma once

#include <vector>

#include "core/error.hpp"
#include "core/event/json.hpp"
#include "core/pg/connection.hpp"

namespace rowcall::lua {

// Has the server plan these operations, and gives what it finds wrong with their tables, columns and rights.
// Each has `op` and `table`; if it is not whole otherwise, only its table is looked for. Throws pg::Failure.
std::vector<Error> target_misfits(pg::Connection& connection, const Json::Array& operations);

}  // namespace rowcall::lua
