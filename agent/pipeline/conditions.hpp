#pragma once

#include <optional>
#include <string>

#include "agent/config/config.hpp"
#include "core/event/event.hpp"

// Whether and when an event fires. The agent and `rowcall test` both ask here.
namespace rowcall {

struct Judgement {
  enum class Kind {
    fires,
    not_in_events,
    no_watched_column_changed,  // By `changed` and `ignore`.
    when_is_false,
    when_failed,  // It makes a failed run.
  };

  Kind kind = Kind::fires;
  std::string error;  // For when_failed.
};

Judgement judge(const JobConfig& job, const Event& event);

struct Plan {
  enum class Kind {
    at_once,
    later,
    no_date,  // The column of `due` is NULL.
    past,     // And `if_past` is "skip".
  };

  Kind kind = Kind::at_once;
  Time time;  // For later and past.
};

// By `delay` or `due`, counted from the event's `due`. Throws Error if the column of `due` holds no date.
Plan planned_time(const JobConfig& job, const Event& event, const std::string& timezone);

// Event::entity for this row.
std::string entity_for(const JobConfig& job, const Origin& origin, const std::string& row);

// One event for two changes of an entity; nothing if together they amount to none.
// An insert that stands for several rows keeps the first of them in `old_row`, for the next merge.
std::optional<Event> merge(const JobConfig& job, Event first, Event second);

}  // namespace rowcall
