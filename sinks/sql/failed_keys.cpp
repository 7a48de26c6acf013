#include "sinks/sql/failed_keys.hpp"

namespace rowcall::sql {
namespace {

constexpr const char* key_memory_prefix = "mirror/";
// This is absent until a key fails, which spares most sinks the look-up of every key.
constexpr const char* any_failed_memory = "mirror";

}  // namespace

FailedKeys::FailedKeys(SinkHost& host, const std::vector<const std::string*>& keys) : host_(host) {
  if (!host.recall({any_failed_memory})[0]) return;
  std::vector<std::string> names;
  names.reserve(keys.size());
  for (const std::string* key : keys) names.push_back(key_memory_prefix + *key);
  const auto numbers = host.recall(names);
  for (std::size_t at = 0; at < keys.size(); ++at) {
    if (const auto& number = numbers[at]) newest_[*keys[at]] = std::stoll(*number);
  }
}

bool FailedKeys::has_newer_version(const std::string& key, const Event& event) const {
  const auto newest = newest_.find(key);
  return newest != newest_.end() && newest->second > event.id.number;
}

void FailedKeys::note(const std::string& key, const Event& event, const Outcome& outcome) {
  if (outcome.kind == Outcome::Kind::failed || outcome.was_answered) {
    if (newest_.try_emplace(key, 0).second) changed_.insert(key);
  } else if (outcome.kind == Outcome::Kind::delivered && newest_.contains(key)) {
    newest_[key] = event.id.number;
    changed_.insert(key);
  }
}

void FailedKeys::save() {
  if (changed_.empty()) return;
  std::vector<SinkHost::Entry> entries{{any_failed_memory, "1"}};
  for (const std::string& key : changed_)
    entries.emplace_back(key_memory_prefix + key, std::to_string(newest_[key]));
  host_.remember(entries);
}

}  // namespace rowcall::sql
