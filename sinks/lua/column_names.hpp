#pragma once

#include <string>
#include <vector>

namespace rowcall::lua {

// The columns that a script takes from the first two parameters of fire(), as in `row.total` or
// `prev["total"]`.
std::vector<std::string> columns_named_in(const std::string& script);

}  // namespace rowcall::lua
