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
struct Debt {
  std::vector<std::string> rules;
  Json prev;
};

// What is remembered about the events of one try. Nothing is saved before save().
class Ledger {
 public:
  Ledger(SinkHost& host, const std::string& sink, std::span<const Message> messages);

  Entity& entity(std::size_t message) { return entities_[entity_of_message_[message]]; }
  // Null unless the event has failed before.
  const Debt* debt(const Event& event) const;
  void set_debt(const Event& event, Debt debt);
  void save();

 private:
  void recall_debts(std::span<const Message> messages);
  std::string debt_key(std::int64_t number) const;

  SinkHost& host_;
  const std::string& sink_;
  std::vector<std::string> keys_;
  std::vector<Entity> entities_;
  std::vector<std::size_t> entity_of_message_;
  std::map<std::int64_t, Debt> debts_;
};

}  // namespace rowcall::lua
