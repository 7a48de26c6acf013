#include "agent/state/sql/dialect.hpp"

#include <algorithm>
#include <charconv>

namespace rowcall::state {

std::string in_dialect(std::string_view sql, Dialect dialect) {
  constexpr std::string_view hashed = "hashed(";
  const bool is_sqlite = dialect == Dialect::sqlite;
  std::string text;
  int highest_value = 0;
  bool is_for_other = false;
  for (const char* next = sql.begin(); next != sql.end();) {
    const char letter = *next++;
    if (letter == '{' || letter == '|' || letter == '}') {
      is_for_other = letter == (is_sqlite ? '|' : '{');
    } else if (is_for_other) {
      continue;
    } else if (letter == '?') {
      int number = highest_value + 1;
      next = std::from_chars(next, sql.end(), number).ptr;
      highest_value = std::max(highest_value, number);
      text.append(is_sqlite ? "?" : "$").append(std::to_string(number));
    } else if (std::string_view(next - 1, sql.end()).starts_with(hashed)) {
      next += hashed.size() - 1;
      text += is_sqlite ? "(" : "sha256(";
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace rowcall::state
