#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/text.hpp"

namespace rowcall::pg {

// libpq's keywords and their values.
using Options = std::map<std::string, std::string, std::less<>>;

// An empty path changes nothing.
void add_search_path(Options& options, std::string_view path);

bool is_npgsql_key(std::string_view key);
// "Host=db;Port=5432;..." in libpq's terms. Throws Error, whose message never quotes a value.
Options parse_npgsql(std::string_view text);

}  // namespace rowcall::pg
