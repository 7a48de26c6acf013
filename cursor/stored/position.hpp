#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rowcall {

// A value of the cursor column, as the server's own text. An empty optional is below every value.
using CursorValue = std::optional<std::string>;

// A place between rows, in the order of some columns: just after the rows that have these values in the first
// of those columns. With no values it is the start as a lower bound, and the end as an upper one.
struct Position {
  std::vector<std::string> values;
  bool before = false;  // The place is just before those rows instead; it has one value then.

  static Position at(const CursorValue& value, bool just_before = false) {
    return value ? Position{{*value}, just_before} : Position{};
  }
  CursorValue first_value() const { return values.empty() ? CursorValue() : values[0]; }

  // PostgreSQL's text never holds a NUL.
  std::string encode() const {
    std::string text(1, before ? '<' : '>');
    for (const auto& value : values) text.append(value).push_back('\0');
    return text;
  }

  static Position decode(std::string_view text) {
    Position position{.before = text.starts_with('<')};
    for (std::size_t start = 1, end = 0; start < text.size(); start = end + 1) {
      end = std::min(text.find('\0', start), text.size());
      position.values.emplace_back(text.substr(start, end - start));
    }
    return position;
  }

  bool operator==(const Position&) const = default;
};

}  // namespace rowcall
