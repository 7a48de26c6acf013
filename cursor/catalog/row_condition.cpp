#include "cursor/catalog/row_condition.hpp"

#include <array>
#include <cctype>
#include <utility>

#include "core/text.hpp"

namespace rowcall {
namespace {

constexpr auto steady_words = std::to_array<std::string_view>(
    {"all", "and", "any",    "array", "between", "coalesce", "distinct", "false", "from", "ilike",
     "in",  "is",  "length", "like",  "lower",   "not",      "null",     "or",    "true", "upper"});
// The server reads a constant such as 'today' anew in each statement.
constexpr auto moving_times = std::to_array<std::string_view>({"now", "today", "tomorrow", "yesterday"});

bool is_in_word(char c) {
  return c == '_' || std::isalnum(static_cast<unsigned char>(c)) != 0 || static_cast<unsigned char>(c) > 127;
}

std::string take_word(std::string_view& text) {
  const std::string_view word(text.begin(), std::ranges::find_if_not(text, is_in_word));
  text.remove_prefix(word.size());
  return folded(word);
}

bool names_a_moving_time(std::string_view constant) {
  while (!constant.empty()) {
    if (std::ranges::count(moving_times, take_word(constant)) > 0) return true;
    if (!constant.empty()) constant.remove_prefix(1);
  }
  return false;
}

}  // namespace

bool depends_only_on_row(std::string_view condition, const std::vector<std::string>& columns) {
  // A quote in a comment, or after a backslash, would put the rest out of step.
  for (const char* mark : {"--", "/*", "\\", "$"}) {
    if (condition.find(mark) != std::string_view::npos) return false;
  }
  for (bool is_type = false; !(condition = trimmed(condition)).empty();) {
    const char first = condition[0];
    const bool was_cast = std::exchange(is_type, condition.starts_with("::"));
    if (first != '\'' && first != '"' && !is_in_word(first)) {
      condition.remove_prefix(is_type ? 2 : 1);
      continue;
    }
    if (!is_in_word(first)) condition.remove_prefix(1);
    const std::string text =
        is_in_word(first) ? take_word(condition) : std::string(take_until(condition, {&first, 1}));
    if (first == '\'') {
      if (names_a_moving_time(text)) return false;
      continue;
    }
    const bool is_column = std::ranges::count(columns, text) > 0 && !trimmed(condition).starts_with('(');
    const bool is_steady = first != '"' && (std::isdigit(static_cast<unsigned char>(first)) != 0 ||
                                            std::ranges::count(steady_words, text) > 0);
    if (!is_column && !is_steady && !was_cast) return false;
  }
  return true;
}

std::vector<std::string> columns_named_in(std::string_view condition,
                                          const std::vector<std::string>& columns) {
  std::vector<std::string> named;
  while (!condition.empty()) {
    const char first = condition[0];
    std::string name;
    if (is_in_word(first)) {
      name = take_word(condition);
    } else {
      condition.remove_prefix(1);
      if (first == '\'' || first == '"') name = take_until(condition, {&first, 1});
    }
    if (first != '\'' && std::ranges::count(columns, name) > 0) named.push_back(std::move(name));
  }
  return named;
}

}  // namespace rowcall
