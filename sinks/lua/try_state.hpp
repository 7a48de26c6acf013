#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "sinks/lua/entity.hpp"
#include "sinks/sink.hpp"

namespace rowcall::lua {

// The rules that failed for an event. `prev` moves on regardless, so their retry needs the one they were
// given.
struct PendingRules {
  std::vector<std::string> rules;
  Json prev;
};

// What a lua sink has saved about the events of one try, and the changes that save() writes in one commit.
// An event has a saved entry only while rules are pending for it.
class TryState {
 public:
  TryState(SinkHost& host, const std::string& sink, std::span<const Message> messages);

  Entity& entity(std::size_t message) { return entities_[entity_of_message_[message]]; }
  // Null unless the event has failed before.
  const PendingRules* pending(const Event& event) const;
  // Call it at most once for each message. With no rules left, the event's entry is deleted.
  void set_pending(std::size_t message, const PendingRules& pending);
  void save();

 private:
  void recall_gone_back();
  void recall_pending();
  std::string pending_key(std::int64_t number) const;

  SinkHost& host_;
  const std::string& sink_;
  std::span<const Message> messages_;
  std::vector<std::string> keys_;
  std::vector<Entity> entities_;
  std::vector<std::size_t> entity_of_message_;
  std::map<std::int64_t, PendingRules> pending_;
  std::vector<SinkHost::Entry> changes_;
};

}  // namespace rowcall::lua
