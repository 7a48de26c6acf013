#include "sinks/lua/ledger.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory_resource>
#include <unordered_map>

namespace rowcall::lua {
namespace {

// Two lines: the rules' names, then the row.
Debt parse_debt(std::string_view saved) {
  const auto end_of_names = saved.find('\n');
  const Json names = Json::parse(saved.substr(0, end_of_names));
  Debt debt{{}, Json::parse(saved.substr(end_of_names + 1))};
  for (const auto& name : names.items()) debt.rules.push_back(name.as_string());
  return debt;
}

std::string text_of(const Debt& debt) {
  const Json names(Json::Array(debt.rules.begin(), debt.rules.end()));
  return names.dump() + '\n' + (debt.rules.empty() ? Json() : debt.prev).dump();
}

}  // namespace

Ledger::Ledger(SinkHost& host, const std::string& sink, std::span<const Message> messages)
    : host_(host), sink_(sink) {
  keys_.reserve(messages.size());  // So that the views in `places` stay valid.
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
  recall_debts(messages);
}

void Ledger::recall_debts(std::span<const Message> messages) {
  std::vector<std::int64_t> numbers;
  std::vector<std::string> keys;
  for (std::size_t at = 0; at < messages.size(); ++at) {
    if (!entity(at).is_past(*messages[at].event)) continue;
    keys.push_back(debt_key(numbers.emplace_back(messages[at].event->id.number)));
  }
  if (keys.empty()) return;
  std::size_t at = 0;
  for (const auto& saved : host_.recall(keys)) {
    if (saved) debts_[numbers[at]] = parse_debt(*saved);
    ++at;
  }
}

std::string Ledger::debt_key(std::int64_t number) const {
  return fmt::format("{}#{}", sink_, number);
}

const Debt* Ledger::debt(const Event& event) const {
  const auto found = debts_.find(event.id.number);
  return found != debts_.end() ? &found->second : nullptr;
}

void Ledger::set_debt(const Event& event, Debt debt) {
  if (!debt.rules.empty() || debts_.contains(event.id.number)) debts_[event.id.number] = std::move(debt);
}

void Ledger::save() {
  std::vector<std::pair<std::string, std::string>> values;
  values.reserve(keys_.size() + debts_.size());
  for (std::size_t at = 0; at < keys_.size(); ++at) {
    if (entities_[at].changed()) values.emplace_back(keys_[at], entities_[at].save());
  }
  for (const auto& [number, debt] : debts_) values.emplace_back(debt_key(number), text_of(debt));
  if (!values.empty()) host_.remember(values);
}

}  // namespace rowcall::lua
