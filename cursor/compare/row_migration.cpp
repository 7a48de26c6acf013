#include "cursor/compare/row_migration.hpp"

#include "core/event/json_text.hpp"
#include "cursor/catalog/respelling.hpp"

namespace rowcall {
namespace {

using Members = std::vector<std::pair<std::string, std::string_view>>;

Members members_of(std::string_view row) {
  Members members;
  std::string buffer;
  row.remove_prefix(std::min<std::size_t>(row.size(), 1));
  for (JsonMember member; !(member = take_json_member(row)).name.empty();)
    members.emplace_back(member.name_text(buffer), member.value);
  return members;
}

// Both lists are mostly in the same order, so the search begins at the same place.
std::optional<std::string_view> value_in(const Members& members, const std::string& name,
                                         std::size_t likely) {
  if (likely < members.size() && members[likely].first == name) return members[likely].second;
  const auto found = std::ranges::find(members, name, &Members::value_type::first);
  return found == members.end() ? std::nullopt : std::optional(found->second);
}

// Gives what a new column held before anyone wrote it. Where that is not known, it is what the column holds
// now, unless the row has been written since.
std::string_view unwritten_value(const RowMigration::Added& column, std::string_view present,
                                 bool was_written, const Members& dropped) {
  const FirstValue& first = column.first_value;
  if (column.may_be_heir && present != "null" &&
      std::ranges::count(dropped, present, &Members::value_type::second) > 0)
    return present;
  const bool is_sure = first.json && !(first.is_guess && present == "null");
  if (!is_sure && !was_written) return present;
  return first.json ? std::string_view(*first.json) : "null";
}

// Gives nothing if ALTER TYPE has left the value as it was. A row may have been copied after some of them.
std::optional<std::string> respelled_value(std::span<const RowMigration::Respelled> columns,
                                           const std::string& name, std::string_view value,
                                           std::optional<std::string_view> now) {
  if (value == now || std::ranges::count(columns, name, &RowMigration::Respelled::name) == 0)
    return std::nullopt;
  const auto after = [&](std::size_t skipped) {
    Json result = Json::parse(value);
    for (const auto& column : columns.subspan(skipped)) {
      if (column.name == name) result = respelled(result, Json::parse(column.respelling));
    }
    return result;
  };
  for (std::size_t skipped = 0; now && skipped < columns.size(); ++skipped) {
    if (after(skipped) == Json::parse(*now)) return std::string(*now);
  }
  return after(0).dump();
}

}  // namespace

void RowMigration::follow(const Naming& later, const std::vector<std::string>& copied) {
  namings.push_back(Naming::of(copied));
  for (Naming& naming : namings) naming.follow(later);
  moved.follow(later);
  for (std::size_t at = 0; at < later.then.size(); ++at) {
    if (std::ranges::count(moved.then, later.then[at]) > 0) continue;
    moved.then.push_back(later.then[at]);
    moved.now.push_back(later.now[at]);
  }
  for (Added& column : added) column.name = std::string(later.name_now(column.name));
  for (Retyped& column : retyped) column.name = std::string(later.name_now(column.name));
  for (Respelled& column : respelled) column.name = std::string(later.name_now(column.name));
}

void RowMigration::take_back_drop(const std::string& name) {
  for (Naming& naming : namings) {
    for (std::size_t at = 0; at < naming.then.size(); ++at) {
      if (naming.then[at] == name && naming.now[at].empty()) naming.now[at] = name;
    }
  }
}

RowTest RowMigration::was_written() const {
  return later_writers ? RowTest(row_test::WrittenBy{*later_writers, rewriters}) : row_test::Never();
}

void RowMigration::apply(std::string& copied, std::string_view present, bool was_written,
                         const TableShape& shape) const {
  if (copied.empty() || (namings.empty() && retyped.empty() && respelled.empty() && !respells_money)) return;
  Members before = members_of(copied);
  const Members after = members_of(present);
  // A row that has been refreshed already needs no naming. If a column has only been replaced by one of the
  // same name, it gets one all the same, and its value is then carried over.
  const Naming* naming = naming_of(copied, namings);
  const bool is_refreshed = std::ranges::equal(
      before, shape.columns,
      [](const auto& member, const Column& column) { return member.first == column.name.name(); });
  Members dropped;
  if (naming != nullptr &&
      (!is_refreshed || std::ranges::equal(naming->then, before, {}, {}, &Members::value_type::first))) {
    for (auto& [name, value] : before) {
      const std::string later = naming->name_now(name);
      if (later.empty()) dropped.emplace_back(name, value);
      name = later;
    }
  }

  const auto precedes_old_column = [&](const Column& column) {
    return std::ranges::any_of(shape.all_columns, [&](const Column& other) {
      return other.number > column.number && std::ranges::count(added, other.name.name(), &Added::name) == 0;
    });
  };
  std::string migrated;
  const auto append = [&](const std::string& name, std::string_view value) {
    append_json_string(migrated.append(1, migrated.empty() ? '{' : ','), name);
    migrated.append(1, ':').append(value);
  };
  for (std::size_t place = 0; place < shape.columns.size(); ++place) {
    const Column& column = shape.columns[place];
    const std::string& name = column.name.name();
    std::optional<std::string_view> value = value_in(before, name, place);
    const std::optional<std::string_view> now = value_in(after, name, place);
    if (const auto is_new = std::ranges::find(added, name, &Added::name); !value && is_new != added.end()) {
      if (now) value = unwritten_value(*is_new, *now, was_written, dropped);
      // A new column comes last, so one that has a dropped one's place before others was renamed, and then
      // dumped.
      const bool has_place_of_dropped = is_new->may_be_heir && place < before.size() &&
                                        before[place].first.empty() && precedes_old_column(column);
      if (has_place_of_dropped && value == "null" && now != "null") value = before[place].second;
      // The row that has gone does not show whether the column has taken over a dropped one's values.
      if (!now && is_new->first_value.json && dropped.empty()) value = *is_new->first_value.json;
    }
    if (!value) continue;
    const std::optional<std::string> spelled = respelled_value(respelled, name, *value, now);
    if (spelled) value = *spelled;
    if (now && now != value) {
      const auto former = std::ranges::find(retyped, name, &Retyped::name);
      if ((former != retyped.end() &&
           FormerColumn{column, former->former_type}.is_same_value(*value, *now, shape.timezone)) ||
          (respells_money && column.may_hold_money && is_same_money(*value, *now)))
        value = now;
    }
    append(name, *value);
  }
  // A delete shows the row as it was last seen.
  for (const auto& [name, value] : dropped) {
    if (present.empty() && find_column(shape.all_columns, name) == nullptr) append(name, value);
  }
  copied = migrated.empty() ? "{}" : migrated + '}';
}

}  // namespace rowcall
