#include "core/event/row_diff.hpp"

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

}  // namespace

std::vector<std::string> changed_columns_in_text(std::string_view old_row, std::string_view new_row) {
  const auto is_bare_object = [](std::string_view row) {
    return row.starts_with("{\"") && row.ends_with('}');
  };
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
  return changed_columns(Json::parse(old_part += '}'), Json::parse(new_part += '}'));
}

}  // namespace rowcall
