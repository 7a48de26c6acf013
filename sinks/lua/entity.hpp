#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/event/event.hpp"
#include "sinks/lua/script.hpp"

namespace rowcall::lua {

// Whose `state` it is. A rule that has only the name of an earlier one differs in one of the other two.
struct StateOwner {
  std::string rule;
  std::string generation;  // See generation_key().
  std::string state_id;
};

// What a lua sink saves of one entity: its newest row, the events it has just seen, and each rule's state.
// A late, repeated or replayed row never becomes `prev`, and every event of the last try is recognised.
class Entity {
 public:
  enum class Recency {
    newest,    // It becomes `prev`.
    late,      // New to us, but older than `prev`.
    repeated,  // This very event was seen before.
    replayed,  // A row that was read again after a reset.
  };

  Entity() = default;
  explicit Entity(std::string_view saved);
  std::string save() const;

  // `prev` says nothing of the age of the first row from this event on. See gone_back_key().
  void note_gone_back(std::int64_t number) { gone_back_at_ = number; }
  Recency recency_of(const Event& event, const Json& row) const;
  // A late row is given itself as `prev`: it is not lost to a rule that copies rows, and crosses nothing.
  FireInput input_of(const Event& event, const Json& row, Recency recency) const;
  static FireInput input_with(const Event& event, const Json& row, const Json& prev);
  void see(const Event& event, const Json& row, Recency recency);
  // Makes a repeat of this event recognisable in the next try, however old the event is.
  void note_seen(std::int64_t number);
  // Whether a later event, or this one, was seen already.
  bool is_past(const Event& event) const { return event.id.number <= highest_; }

  const Json& state(const StateOwner& owner) const;
  void set_state(const StateOwner& owner, Json state);
  bool changed() const { return changed_; }

 private:
  Json prev_;
  std::string prev_text_;    // The text of `prev_`, kept so that save() need not dump it.
  std::uint64_t epoch_ = 0;  // Of the event that brought `prev_`.
  std::int64_t highest_ = -1;
  std::int64_t gone_back_at_ = 0;
  std::vector<std::int64_t> earlier_;  // Event numbers seen in earlier tries,
  std::vector<std::int64_t> fresh_;    // and in this one.
  std::map<std::string, Json> states_;
  bool changed_ = false;
};

}  // namespace rowcall::lua
