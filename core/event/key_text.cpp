#include "core/event/key_text.hpp"

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

std::string_view without_json_space(std::string_view text) {
  const auto is_space = [](char c) { return static_cast<unsigned char>(c) <= ' '; };
  while (!text.empty() && is_space(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

// Empty if there is no such member.
std::string_view value_in_members(std::string_view members, std::string_view column) {
  while (!members.empty()) {
    const std::size_t length = first_member_length(members);
    const std::string_view member = without_json_space(members.substr(0, length - 1));
    members.remove_prefix(length);
    bool has_escapes = false;
    std::size_t end = 1;
    for (; end < member.size() && member[end] != '"'; ++end) {
      if (member[end] != '\\') continue;
      has_escapes = true;
      ++end;
    }
    if (end >= member.size()) break;
    if (has_escapes ? Json::parse(member.substr(0, end + 1)).text() == column
                    : member.substr(1, end - 1) == column)
      return without_json_space(member.substr(member.find(':', end) + 1));
  }
  return {};
}

}  // namespace

std::string key_in_text(std::string_view row, const std::vector<std::string>& columns) {
  row = without_json_space(row);
  if (!row.starts_with('{')) return {};
  row.remove_prefix(1);
  if (columns.size() == 1) return std::string(value_in_members(row, columns[0]));
  std::string list;
  bool has_any = false;
  for (const std::string& column : columns) {
    const std::string_view value = value_in_members(row, column);
    has_any |= !value.empty();
    list.append(1, list.empty() ? '[' : ',').append(value.empty() ? "null" : value);
  }
  if (!has_any) return {};
  list += ']';
  return list;
}

}  // namespace rowcall
