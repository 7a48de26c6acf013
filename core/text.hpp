#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Helpers for what people type, and for the messages that they read.
namespace rowcall {

// Without the spaces, tabs and line breaks at its ends.
std::string_view trimmed(std::string_view text);
inline bool is_blank(std::string_view text) {
  return trimmed(text).empty();
}

// "1 error", "2 errors"
std::string count_of(std::int64_t number, std::string_view noun);

// "a, b or c", with each name in double quotes.
std::string quoted_list(const std::vector<std::string>& names, std::string_view last_joint = "or");

// In lower case, and with _ for -.
std::string folded(std::string_view name);

// The place in `known` of the name that is nearest to this one, if any is close.
std::optional<std::size_t> nearest_name(std::string_view name, const std::vector<std::string>& known);

// `did you mean "NEAREST"?`, or nothing if no known name is close.
std::string did_you_mean(std::string_view name, const std::vector<std::string>& known);

}  // namespace rowcall
