#include "core/event/key_text.hpp"

#include "core/event/json.hpp"
#include "core/event/json_text.hpp"
#include "core/text.hpp"

namespace rowcall {
namespace {

// Empty if there is no such member.
std::string_view value_in_members(std::string_view members, std::string_view column) {
  std::string buffer;
  for (JsonMember member; !(member = take_json_member(members)).name.empty();) {
    if (member.name_text(buffer) == column) return member.value;
  }
  return {};
}

}  // namespace

std::string key_in_text(std::string_view row, const std::vector<std::string>& columns) {
  if (!row.starts_with('{')) row = trimmed(row);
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

std::optional<std::string> key_object(std::string_view row, const std::vector<std::string>& columns) {
  std::string object;
  for (const std::string& column : columns) {
    const std::string value = key_in_text(row, {column});
    if (value.empty()) return std::nullopt;
    object += (object.empty() ? '{' : ',') + Json(column).dump() + ':' + value;
  }
  return object.empty() ? std::nullopt : std::optional(object + '}');
}

}  // namespace rowcall
