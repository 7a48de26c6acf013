#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall::pg {

constexpr const char* encode_password =
    "in a URI, percent-encode any of @ / : ? & % and spaces in the password";

struct LibpqUri {
  std::string text;
  std::string search_path;  // libpq has no parameter for it.
};

// Rewrites a URI of JDBC, SQLAlchemy, Prisma and the like for libpq, whose `keywords` pass as they are.
// Nothing if the text is no URI. Throws Error, whose message never quotes a value.
std::optional<LibpqUri> as_libpq_uri(std::string_view text, const std::vector<std::string>& keywords);

}  // namespace rowcall::pg
