#include "cursor/catalog/column_history.hpp"

#include <algorithm>

#include "core/event/json_text.hpp"

namespace rowcall {
namespace {

// An event would have to wait through more renames than this to miss one.
constexpr std::size_t most_namings = 16;

bool has_name(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

}  // namespace

const std::string& Naming::name_now(const std::string& name) const {
  const auto found = std::find(then.rbegin(), then.rend(), name);
  return found == then.rend() ? name : now.rbegin()[found - then.rbegin()];
}

void Naming::follow(const Naming& later) {
  for (std::string& name : now) name = std::string(later.name_now(name));
}

void Naming::rename_in(std::string& row) const {
  if (!row.starts_with('{')) return;
  std::string renamed;
  std::string buffer;
  for (std::string_view rest = std::string_view(row).substr(1);;) {
    const JsonMember member = take_json_member(rest);
    if (member.name.empty()) break;
    const std::string name(member.name_text(buffer));
    const std::string& later = name_now(name);
    if (later.empty() && has_name(now, name)) continue;
    append_json_string(renamed.append(1, renamed.empty() ? '{' : ','), later.empty() ? name : later);
    renamed.append(1, ':').append(member.value);
  }
  row = renamed.empty() ? "{}" : renamed + '}';
}

const Naming* naming_of(std::string_view row, std::span<const Naming> namings) {
  if (!row.starts_with('{')) return nullptr;
  std::vector<std::string> names;
  std::string buffer;
  row.remove_prefix(1);
  for (JsonMember member; !(member = take_json_member(row)).name.empty();)
    names.emplace_back(member.name_text(buffer));
  const Naming* wider = nullptr;
  for (auto naming = namings.rbegin(); naming != namings.rend(); ++naming) {
    if (naming->then == names) return &*naming;
    const auto has = [&](const std::string& name) { return has_name(naming->then, name); };
    if (wider == nullptr && std::ranges::all_of(names, has)) wider = &*naming;
  }
  return wider;
}

ColumnChanges ColumnHistory::follow(const NumberedColumns& present) {
  if (present == last_seen) return {};
  const bool by_number = present.numbering == last_seen.numbering;
  if (!by_number && present.table != last_seen.table) {
    *this = {present};
    return {};
  }
  ColumnChanges changes{.added = present.names};
  for (std::size_t at = 0; at < last_seen.names.size(); ++at) {
    const std::string& name = last_seen.names[at];
    const auto place =
        by_number ? std::ranges::find(present.numbers, last_seen.numbers[at]) - present.numbers.begin()
                  : std::ranges::find(present.names, name) - present.names.begin();
    const std::string later = place < std::ssize(present.names) ? present.names[place] : "";
    std::erase(changes.added, later);
    if (later == name) continue;
    changes.moved.then.push_back(name);
    changes.moved.now.push_back(later);
  }
  former.follow(changes.moved);
  former.then.insert(former.then.end(), changes.moved.then.begin(), changes.moved.then.end());
  former.now.insert(former.now.end(), changes.moved.now.begin(), changes.moved.now.end());
  for (Naming& naming : namings) naming.follow(changes.moved);
  last_seen = present;
  return changes;
}

void ColumnHistory::inherit(const Naming& others) {
  for (std::size_t at = 0; at < others.then.size(); ++at) {
    const std::string& later = others.now[at];
    if (later.empty() || former.name_now(others.then[at]) == later ||
        (!last_seen.names.empty() && !has_name(last_seen.names, later)))
      continue;
    former.then.push_back(others.then[at]);
    former.now.push_back(later);
  }
}

void ColumnHistory::note_read(const std::vector<std::string>& names) {
  if (!namings.empty() && namings.back().then == names && namings.back().now == names) return;
  if (namings.size() == most_namings) namings.erase(namings.begin());
  namings.push_back(Naming::of(names));
}

std::vector<std::string> ColumnHistory::with_later_names(std::vector<std::string> names) const {
  const std::vector<std::string> given = names;
  for (std::size_t at = 0; at < former.then.size(); ++at) {
    const std::string& later = former.now[at];
    if (!later.empty() && has_name(given, former.then[at]) && !has_name(names, later)) names.push_back(later);
  }
  return names;
}

bool ColumnHistory::is_gone(const std::string& name) const {
  return has_name(former.then, name) && !has_name(last_seen.names, name);
}

const Naming* ColumnHistory::renaming_for(std::string_view row) const {
  if (std::ranges::all_of(former.now, &std::string::empty)) return nullptr;
  const Naming* naming = naming_of(row, namings);
  return naming != nullptr && naming->then != naming->now ? naming : nullptr;
}

}  // namespace rowcall
