#include "core/settings/connection_like.hpp"

#include <algorithm>
#include <cctype>
#include <initializer_list>
#include <string>

namespace rowcall {
namespace {

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  std::string lowered;
  for (const unsigned char letter : word) {
    if (std::isspace(letter) == 0) lowered += static_cast<char>(std::tolower(letter));
  }
  return std::ranges::find(words, lowered) != words.end();
}

// Matches "scheme://...", "jdbc:..." and "user:password@host".
bool is_url_like(std::string_view text) {
  const auto colon = text.find_first_of(":/");
  if (colon == text.npos || text[colon] != ':') return false;
  const auto rest = text.substr(colon + 1);
  return rest.starts_with("//") || rest.find('@') != rest.npos ||
         is_one_of(text.substr(0, colon), {"postgresql", "postgres", "pgsql", "jdbc", "sqlite", "file"});
}

// Matches "key=value key=value", "Key=Value;Key=Value", and one pair with a well-known key. A folder such as
// "db=shop/" is no such pair.
bool is_keyword_list(std::string_view text) {
  const auto equals = text.find_first_of("=/");
  if (equals == text.npos || text[equals] != '=') return false;
  const auto key = text.substr(0, equals);
  const auto rest = text.substr(equals + 1);
  if (rest.find('=', rest.find_first_of("; \t\n")) != rest.npos || is_one_of(key, {"password", "pwd"}))
    return true;
  const bool is_folder = !rest.starts_with('/') && rest.find('/') != rest.npos;
  return !is_folder && is_one_of(key, {"host", "hostaddr", "server", "port", "dbname", "database", "user",
                                       "username", "userid", "service", "datasource"});
}

}  // namespace

bool is_connection_like(std::string_view text) {
  return is_url_like(text) || is_keyword_list(text);
}

}  // namespace rowcall
