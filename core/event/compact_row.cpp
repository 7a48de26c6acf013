#include "core/event/compact_row.hpp"

#include <algorithm>
#include <span>

#include "core/event/json_text.hpp"

namespace rowcall {

CompactRow::CompactRow(std::string_view text) : text_(compact_json(text).value_or("")) {
  constexpr std::size_t usual_members = 16;
  members_.reserve(usual_members);
  const bool has_other_escapes = text_.find("\\u") != text_.npos || text_.find("\\/") != text_.npos;
  is_exact_ = text_.starts_with('{') && text_.ends_with('}') && !has_other_escapes && is_utf8(text_) &&
              is_exact_value(text_, 0);
}

bool CompactRow::is_exact_value(std::string_view value, int depth) {
  constexpr int deepest = 32;
  // The search for a repeated name takes the square of this.
  constexpr std::size_t most_members = 200;
  if (!value.starts_with('{') && !value.starts_with('[')) return !value.empty() && value != "-0";
  if (depth > deepest) return false;
  const std::size_t first = members_.size();
  for (std::string_view rest = value.substr(1), part; !(part = take_json_part(rest)).empty();) {
    if (value.starts_with('{')) {
      const std::span earlier = std::span(members_).subspan(first);
      if (earlier.size() == most_members || std::ranges::count(earlier, part, &Member::name) > 0)
        return false;
      part = members_.emplace_back(Member{part, take_json_part(rest)}).value;
    }
    if (!is_exact_value(part, depth + 1)) return false;
  }
  if (depth > 0) members_.resize(first);
  return true;
}

}  // namespace rowcall
