#include "core/expr/scope.hpp"

#include <utility>

namespace rowcall {
namespace {

// Past this many, parsing the whole row once is cheaper than searching it again.
constexpr int max_members_picked = 3;

Json wrapped(const char* name, Json value) {
  return Json::Object{{name, std::move(value)}};
}

}  // namespace

std::optional<Scope::Part> reserved_name(std::string_view name) {
  if (name == "data") return Scope::Part::data;
  if (name == "config") return Scope::Part::config;
  if (name == "trigger") return Scope::Part::trigger;
  return std::nullopt;
}

Scope::Scope(const Event& event, std::string_view job, int attempt, std::string current_row)
    : event_(event), job_(job), attempt_(attempt), current_row_(std::move(current_row)) {}

Scope Scope::rechecked() const {
  Scope scope(event_, job_, attempt_, current_row_);
  scope.rechecked_ = !current_row_.empty();
  for (const Part part : {Part::answer, Part::events})
    scope.built_[static_cast<std::size_t>(part)] = built_[static_cast<std::size_t>(part)];
  return scope;
}

Scope::Part Scope::new_data_part() const {
  return event_.kind == EventKind::remove ? Part::no_row : trigger_data_part();
}

Scope::Part Scope::old_data_part() const {
  if (event_.kind == EventKind::remove) return Part::row;
  return event_.kind == EventKind::update ? Part::old_row : Part::no_row;
}

std::string_view Scope::row_text(Part part) const {
  std::string_view text;
  if (part == Part::row) text = event_.row;
  if (part == Part::old_row) text = event_.old_row;
  if (part == Part::current_row) text = current_row_;
  return text.empty() ? "{}" : text;
}

const Json& Scope::json(Part part) {
  auto& slot = built_[static_cast<std::size_t>(part)];
  return slot ? *slot : slot.emplace(build(part));
}

std::optional<Json> Scope::member(Part part, std::string_view name) {
  if (is_row(part) && is_object(part) && !built_[static_cast<std::size_t>(part)] &&
      members_picked_++ < max_members_picked) {
    return Json::parse_member(row_text(part), name);
  }
  const Json* value = json(part).find(name);
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

Json Scope::build(Part part) {
  switch (part) {
    case Part::changed:
      return build_changed();
    case Part::data:
      return Json::Object{{"newData", json(new_data_part())},
                          {"oldData", json(old_data_part())},
                          {"changed", json(Part::changed)}};
    case Part::config:
      return Json::Object{{"tableName", event_.origin->table},
                          {"primaryKeys", Json::Array(event_.origin->key.begin(), event_.origin->key.end())}};
    case Part::trigger:
      return build_trigger();
    case Part::event:
      return build_event();
    case Part::context:
      return wrapped("data", wrapped("trigger", wrapped("body", json(Part::event))));
    case Part::related:
      return Json::parse(event_.related);
    case Part::root:
      return build_root();
    default:
      return Json::parse(row_text(part));
  }
}

Json Scope::build_changed() {
  const Json& row = json(Part::row);
  Json::Object changed;
  if (row.type() != Json::Type::object) return changed;
  const auto add = [&](const std::string& column, const Json& after, const Json& before) {
    Json::Object sides;
    if (!after.is_null()) sides.emplace_back("newVal", after);
    if (!before.is_null()) sides.emplace_back("oldVal", before);
    if (!sides.empty()) changed.emplace_back(column, std::move(sides));
  };
  if (event_.kind == EventKind::update && !event_.old_row.empty()) {
    const Json& old_row = json(Part::old_row);
    for (const auto& column : changed_columns(old_row, row))
      add(column, *row.find(column), *old_row.find(column));
  } else if (event_.kind == EventKind::remove) {
    for (const auto& [column, value] : row.members()) add(column, Json(), value);
  } else {
    for (const auto& [column, value] : row.members()) add(column, value, Json());
  }
  return changed;
}

Json Scope::build_event() {
  Json::Object members{{"id", event_.id.text()},
                       {"job", std::string(job_)},
                       {"event", std::string(name_of(event_.kind))},
                       {"time", format_time(event_.time)}};
  if (event_.by_filter) members.emplace_back("reason", "filter");
  if (!event_.transaction.empty()) members.emplace_back("transaction", Json::parse(event_.transaction));
  members.emplace_back("config", json(Part::config));
  members.emplace_back("data", json(Part::data));
  return members;
}

Json Scope::build_trigger() {
  return Json::Object{
      {"event", std::string(event_.kind == EventKind::insert ? "create" : name_of(event_.kind))},
      {"collection", event_.origin->table},
      {"record_id", key_value(json(Part::row), event_.origin->key)},
      {"record", json(new_data_part())},
      {"old", json(old_data_part())},
      {"source", std::string(name_of(event_.source))},
      {"depth", static_cast<std::int64_t>(event_.chain.size())},
      {"attempt", attempt_}};
}

Json Scope::build_root() {
  Json::Object members;
  if (const Json& row = json(columns_part()); row.type() == Json::Type::object) members = row.members();
  std::erase_if(members, [](const Json::Member& member) { return reserved_name(member.first).has_value(); });
  members.emplace_back("data", json(Part::data));
  members.emplace_back("config", json(Part::config));
  members.emplace_back("trigger", json(Part::trigger));
  return members;
}

}  // namespace rowcall
