#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Helpers for what people type, and for the messages that they read.
namespace rowcall {

// Without the spaces, tabs and line breaks at its ends.
std::string_view trimmed(std::string_view text);
// Removes the text up to and with the next of these separators, and gives what stood before it.
inline std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

// Removes what stands in the quotes that the text begins with, where a quote is written twice, and gives it.
// Nothing if the quotes do not close.
std::optional<std::string> take_quoted(std::string_view& text);

// Some editors and servers put this mark before UTF-8.
std::string_view without_byte_order_mark(std::string_view text);

inline bool is_blank(std::string_view text) {
  return trimmed(text).empty();
}

// On one line, with a space for each line break and the indent after it.
std::string joined_lines(std::string_view text);

// "1 error", "2 errors"
std::string count_of(std::int64_t number, std::string_view noun);

// "a, b or c", with each name in double quotes.
std::string quoted_list(const std::vector<std::string>& names, std::string_view last_joint = "or");

// For things whose `name` is a text.
template <typename Named>
std::vector<std::string> names_in(const std::vector<Named>& items) {
  std::vector<std::string> names;
  names.reserve(items.size());
  for (const Named& item : items) names.emplace_back(item.name);
  return names;
}

// In lower case, and with _ for -.
std::string folded(std::string_view name);

// The place in `known` of the name that is nearest to this one, if any is close.
std::optional<std::size_t> nearest_name(std::string_view name, const std::vector<std::string>& known);

// `did you mean "NEAREST"?`, or nothing if no known name is close.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& known);

}  // namespace rowcall
