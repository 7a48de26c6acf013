#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "agent/state/sqlite.hpp"
#include "core/event/event.hpp"

namespace rowcall::state {

// The values are saved.
enum class TimerKind {
  held,        // Until its poll has shown whether it is part of an import.
  debouncing,  // Until its entity is quiet.
  planned,     // By `delay` or `due`.
};

struct Timer {
  std::int64_t id = 0;
  Event event;
};

// The events of one job that wait ahead of its log.
class Timers {
 public:
  Timers(Sqlite& state, std::int64_t job) : state_(state), job_(job) {}

  // It is due at the event's `due`.
  void add(TimerKind kind, const Event& event);
  void remove(std::int64_t id);
  void remove_all(TimerKind kind);

  // Those of the same table and entity as this event.
  std::vector<Timer> of_entity(TimerKind kind, const Event& event);
  // The earliest, up to a bounded number and size.
  std::vector<Timer> due_by(TimerKind kind, Time time);
  std::optional<Time> next_due();

 private:
  Sqlite& state_;
  std::int64_t job_;
};

}  // namespace rowcall::state
