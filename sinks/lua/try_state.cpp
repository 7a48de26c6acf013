#include "sinks/lua/try_state.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

#include "sinks/gone_back.hpp"

namespace rowcall::lua {
namespace {

// Two lines: the rules' names, then the row.
PendingRules parse_pending(std::string_view saved) {
  const auto end_of_names = saved.find('\n');
  const Json names = Json::parse(saved.substr(0, end_of_names));
  PendingRules pending{{}, Json::parse(saved.substr(end_of_names + 1))};
  for (const auto& name : names.items()) pending.rules.push_back(name.as_string());
  return pending;
}

std::string text_of(const PendingRules& pending) {
  const Json names(Json::Array(pending.rules.begin(), pending.rules.end()));
  return names.dump() + '\n' + pending.prev.dump();
}

}  // namespace

TryState::TryState(SinkHost& host, const std::string& sink, std::span<const Message> messages)
    : host_(host), sink_(sink), messages_(messages) {
  keys_.reserve(messages.size());  // Growth would invalidate the views in `places`.
  entity_of_message_.reserve(messages.size());
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<std::string_view, std::size_t> places(messages.size(), &arena);
  std::string key;
  for (const auto& message : messages) {
    // With its length in front, a rising id is saved at the end of the index.
    key.assign(sink)
        .append("/")
        .append(message.event->origin->table)
        .append("/")
        .append(1, static_cast<char>('a' + std::min<std::size_t>(message.event->entity.size(), 25)))
        .append(message.event->entity);
    const auto [place, is_new] = places.try_emplace(keys_.emplace_back(key), places.size());
    if (!is_new) keys_.pop_back();
    entity_of_message_.push_back(place->second);
  }
  entities_.reserve(keys_.size());
  for (const auto& saved : host.recall(keys_))
    saved ? entities_.emplace_back(*saved) : entities_.emplace_back();
  recall_gone_back();
  recall_pending();
}

void TryState::recall_gone_back() {
  std::map<std::string_view, std::size_t> places;
  std::vector<std::string> keys;
  for (const Message& message : messages_) {
    const std::string& table = message.event->origin->table;
    if (places.try_emplace(table, keys.size()).second) keys.push_back(gone_back_key(table));
  }
  const auto numbers = host_.recall(keys);
  for (std::size_t at = 0; at < messages_.size(); ++at) {
    if (const auto& number = numbers[places[messages_[at].event->origin->table]])
      entity(at).note_gone_back(std::stoll(*number));
  }
}

void TryState::recall_pending() {
  std::vector<std::int64_t> numbers;
  std::vector<std::string> keys;
  for (std::size_t at = 0; at < messages_.size(); ++at) {
    if (!entity(at).is_past(*messages_[at].event)) continue;
    keys.push_back(pending_key(numbers.emplace_back(messages_[at].event->id.number)));
  }
  if (keys.empty()) return;
  std::size_t at = 0;
  for (const auto& saved : host_.recall(keys)) {
    if (saved) pending_[numbers[at]] = parse_pending(*saved);
    ++at;
  }
}

std::string TryState::pending_key(std::int64_t number) const {
  return fmt::format("{}#{}", sink_, number);
}

const PendingRules* TryState::pending(const Event& event) const {
  const auto found = pending_.find(event.id.number);
  return found != pending_.end() ? &found->second : nullptr;
}

void TryState::set_pending(std::size_t message, const PendingRules& pending) {
  const std::int64_t number = messages_[message].event->id.number;
  if (!pending.rules.empty()) {
    changes_.emplace_back(pending_key(number), text_of(pending));
  } else if (pending_.contains(number)) {
    changes_.emplace_back(pending_key(number), std::nullopt);
    // A crash may repeat this try, and the event may be too old for its entity to recognise it.
    entity(message).note_seen(number);
  }
}

void TryState::save() {
  changes_.reserve(changes_.size() + keys_.size());
  for (std::size_t at = 0; at < keys_.size(); ++at) {
    if (entities_[at].changed()) changes_.emplace_back(keys_[at], entities_[at].save());
  }
  if (!changes_.empty()) host_.remember(std::exchange(changes_, {}));
}

}  // namespace rowcall::lua
