#pragma once

#include <string_view>

namespace rowcall {

// Whether a value that should be a path is a URL or a connection string instead. Such a value may hold a
// password, so no message may quote it. A value that starts with "/" or "./" is always a path.
bool is_connection_like(std::string_view text);

}  // namespace rowcall
