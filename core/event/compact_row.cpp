#include "core/event/compact_row.hpp"

#include <algorithm>

#include "core/event/json_text.hpp"

namespace rowcall {

CompactRow::CompactRow(std::string_view text) : rest_(text), text_(text.size(), '\0'), end_(text_.data()) {
  constexpr std::size_t usual_members = 16;
  if (text.size() > 2) members_.reserve(usual_members);
  is_exact_ = copy_if('{') && copy_members(0) && peek() == '\0' && (members_.empty() || is_utf8(text));
  text_.resize(end_ - text_.data());
}

// Gives the next character that is not white space, or NUL at the end.
char CompactRow::peek() {
  while (!rest_.empty() && static_cast<unsigned char>(rest_[0]) <= ' ') rest_.remove_prefix(1);
  return rest_.empty() ? '\0' : rest_[0];
}

bool CompactRow::copy_if(char wanted) {
  if (peek() != wanted) return false;
  *end_++ = wanted;
  rest_.remove_prefix(1);
  return true;
}

bool CompactRow::copy_value(int depth) {
  constexpr int deepest = 32;
  if (peek() == '"') return copy_string();
  if (copy_if('{')) return depth < deepest && copy_members(depth + 1);
  if (copy_if('[')) return depth < deepest && copy_items(depth + 1);
  const auto ends_token = [](char c) { return c == ',' || c == '}' || c == ']' || c <= ' '; };
  const std::string_view token(rest_.begin(), std::ranges::find_if(rest_, ends_token));
  end_ = std::ranges::copy(token, end_).out;
  rest_.remove_prefix(token.size());
  return !token.empty() && token != "-0";
}

bool CompactRow::copy_string() {
  constexpr std::string_view kept_escapes = "\"\\bfnrt";
  // The strings are mostly short, so each byte is copied as it is looked at.
  const std::string_view from = rest_;
  char* const to = end_;
  to[0] = '"';
  for (std::size_t at = 1; at < from.size(); ++at) {
    const char c = to[at] = from[at];
    if (c == '"') {
      end_ = to + at + 1;
      rest_.remove_prefix(at + 1);
      return true;
    }
    if (c != '\\') continue;
    if (++at == from.size() || kept_escapes.find(to[at] = from[at]) == kept_escapes.npos) return false;
  }
  return false;
}

bool CompactRow::copy_items(int depth) {
  if (copy_if(']')) return true;
  while (copy_value(depth)) {
    if (!copy_if(',')) return copy_if(']');
  }
  return false;
}

bool CompactRow::copy_members(int depth) {
  // The search for a repeated name takes the square of this.
  constexpr std::size_t most_members = 200;
  if (copy_if('}')) return true;
  const std::size_t first = members_.size();
  for (bool more = true; more; more = copy_if(',')) {
    const char* start = end_;
    if (members_.size() - first == most_members || peek() != '"' || !copy_string()) return false;
    const std::string_view name(start, end_ - start);
    for (std::size_t earlier = first; earlier < members_.size(); ++earlier) {
      if (members_[earlier].name == name) return false;
    }
    start = end_ + 1;
    if (!copy_if(':') || !copy_value(depth)) return false;
    members_.push_back({name, std::string_view(start, end_ - start)});
  }
  if (depth > 0) members_.resize(first);
  return copy_if('}');
}

}  // namespace rowcall
