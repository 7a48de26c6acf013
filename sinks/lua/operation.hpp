#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/error.hpp"
#include "core/event/json.hpp"
#include "core/pg/sql.hpp"

namespace rowcall::lua {

// What a script returned, as a list of operations. Throws Error.
Json::Array operations_in(const Json& returned);
// Throws Error for an operation that is malformed or aims at `own_table`.
std::vector<pg::Sql> statements_for(const Json::Array& operations, std::string_view own_table);

// The message and the hint in one line, since a failed run has no place for a hint.
Reason with_hint(const Error& error);

// Needless quotes make no difference, and a name without a schema is taken to be in `public`.
bool same_table(std::string_view left, std::string_view right);

}  // namespace rowcall::lua
