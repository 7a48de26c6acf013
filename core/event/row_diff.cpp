#include "core/event/row_diff.hpp"

#include <algorithm>

#include "core/event/event.hpp"
#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

// Moves the first member to an object that is still open.
void set_member_apart(std::string_view& members, std::size_t length, std::string& object) {
  if (length == 0) return;
  object.append(1, object.empty() ? '{' : ',').append(members.substr(0, length - 1));
  members.remove_prefix(length);
}

// Such a value has no other spelling.
bool is_plain(std::string_view value) {
  if (value.starts_with('"')) return value.find('\\') == value.npos;
  return value == "null" || value == "true" || value == "false" ||
         std::ranges::all_of(value, [](char c) { return c >= '0' && c <= '9'; });
}

// Gives nothing unless both objects have the same names in the same order, and the texts of all values that
// differ settle that they do.
std::optional<std::vector<std::string>> plainly_changed(std::string_view old_members,
                                                        std::string_view new_members) {
  std::vector<std::string> changed;
  for (std::string buffer; !old_members.empty() || !new_members.empty();) {
    const JsonMember before = take_json_member(old_members);
    const JsonMember after = take_json_member(new_members);
    if (after.name.empty() || before.name != after.name) return std::nullopt;
    if (before.value == after.value) continue;
    const std::string_view name = after.name_text(buffer);
    if (!is_plain(before.value) || !is_plain(after.value) || std::ranges::count(changed, name) > 0)
      return std::nullopt;
    changed.emplace_back(name);
  }
  return changed;
}

}  // namespace

std::vector<std::string> changed_columns_in_text(std::string_view old_row, std::string_view new_row) {
  const auto is_bare_object = [](std::string_view row) {
    return row.starts_with("{\"") && row.ends_with('}');
  };
  if (old_row.empty()) {
    const Json row = Json::parse(new_row);
    std::vector<std::string> all;
    for (const auto& [column, value] : row.members()) all.push_back(column);
    return all;
  }
  if (!is_bare_object(old_row) || !is_bare_object(new_row))
    return changed_columns(Json::parse(old_row), Json::parse(new_row));
  std::string_view old_rest = old_row.substr(1);
  std::string_view new_rest = new_row.substr(1);
  std::string old_part;
  std::string new_part;
  while (old_rest != new_rest) {
    const std::size_t length = first_member_length(new_rest);
    if (length != 0 && old_rest.starts_with(new_rest.substr(0, length))) {
      old_rest.remove_prefix(length);
      new_rest.remove_prefix(length);
    } else {
      set_member_apart(old_rest, first_member_length(old_rest), old_part);
      set_member_apart(new_rest, length, new_part);
    }
  }
  if (old_part.empty() || new_part.empty()) return {};
  old_part += '}';
  new_part += '}';
  if (auto changed =
          plainly_changed(std::string_view(old_part).substr(1), std::string_view(new_part).substr(1)))
    return std::move(*changed);
  return changed_columns(Json::parse(old_part), Json::parse(new_part));
}

bool drop_columns_from_text(std::string& row, const std::vector<std::string>& columns) {
  std::vector<std::string> starts;
  for (const std::string& column : columns) {
    std::string start = Json(column).dump() + ':';
    if (row.find(start) != row.npos) starts.push_back(std::move(start));
  }
  if (starts.empty() || !row.starts_with('{')) return false;
  std::string kept;
  bool has_dropped = false;
  for (std::string_view rest = std::string_view(row).substr(1); !rest.empty();) {
    const std::size_t length = first_member_length(rest);
    if (std::ranges::any_of(starts, [&](const std::string& start) { return rest.starts_with(start); })) {
      rest.remove_prefix(length);
      has_dropped = true;
    } else {
      set_member_apart(rest, length, kept);
    }
  }
  if (has_dropped) row = kept.empty() ? "{}" : kept + '}';
  return has_dropped;
}

}  // namespace rowcall
