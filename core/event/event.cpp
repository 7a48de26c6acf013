#include "core/event/event.hpp"

#include <algorithm>
#include <array>
#include <charconv>

namespace rowcall {
namespace {

constexpr std::string_view id_prefix = "evt_";
constexpr std::size_t epoch_digits = 16;
constexpr std::size_t number_digits = 12;

void write_hex(std::uint64_t value, char* first, std::size_t digits) {
  for (std::size_t place = digits; place-- > 0; value >>= 4) first[place] = "0123456789abcdef"[value & 15];
}

constexpr std::array chosen_kinds{EventKind::insert, EventKind::update, EventKind::remove, EventKind::import};

}  // namespace

std::string_view name_of(EventKind kind) {
  constexpr std::array names{"insert", "update", "delete", "import", "schedule"};
  return names.at(static_cast<std::size_t>(kind));
}

std::vector<std::string> event_names() {
  std::vector<std::string> names(chosen_kinds.size());
  std::ranges::transform(chosen_kinds, names.begin(), [](EventKind kind) { return name_of(kind); });
  return names;
}

std::optional<EventKind> event_named(std::string_view name) {
  if (name == "create") return EventKind::insert;
  for (const EventKind kind : chosen_kinds) {
    if (name_of(kind) == name) return kind;
  }
  return std::nullopt;
}

std::string_view name_of(EventSource source) {
  constexpr std::array names{"records", "manual", "schedule", "webhook", "replay", "alert", "refill"};
  return names.at(static_cast<std::size_t>(source));
}

std::string EventId::text() const {
  std::string text(id_prefix.size() + epoch_digits + number_digits, '0');
  id_prefix.copy(text.data(), id_prefix.size());
  write_hex(epoch, &text[id_prefix.size()], epoch_digits);
  write_hex(number, &text[id_prefix.size() + epoch_digits], number_digits);
  return text;
}

std::optional<EventId> EventId::parse(std::string_view text) {
  if (text.size() != id_prefix.size() + epoch_digits + number_digits) return std::nullopt;
  EventId id;
  const char* number_start = text.end() - number_digits;
  std::from_chars(text.begin() + id_prefix.size(), number_start, id.epoch, 16);
  std::from_chars(number_start, text.end(), id.number, 16);
  if (id.text() != text) return std::nullopt;
  return id;
}

bool Event::is_hidden_from(std::string_view sink) const {
  return !only_sinks.empty() && std::ranges::count(only_sinks, sink) == 0;
}

Json key_value(const Json& row, const std::vector<std::string>& columns) {
  Json::Array values;
  for (const auto& column : columns) {
    const Json* value = row.find(column);
    values.push_back(value != nullptr ? *value : Json());
  }
  if (values.size() > 1) return values;
  return values.empty() ? Json() : values[0];
}

std::string entity_of(const Json& row, const std::vector<std::string>& columns) {
  if (columns.empty()) return {};
  const Json key = key_value(row, columns);
  // NULL and the empty string are groups too, and an empty entity would mean none.
  std::string text = key.text();
  return text.empty() ? key.dump() : std::move(text);
}

std::vector<std::string> changed_columns(const Json& old_row, const Json& new_row) {
  std::vector<std::string> changed;
  for (const auto& [column, value] : new_row.members()) {
    const Json* old_value = old_row.find(column);
    if (old_value != nullptr && *old_value != value) changed.push_back(column);
  }
  return changed;
}

}  // namespace rowcall
