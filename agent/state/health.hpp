#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/state/sqlite.hpp"

namespace rowcall::state {

// How a job's polls are going.
struct Health {
  // "new", "ok", "waiting" for room, "failing", or "stopped" until a reset.
  std::string state = "new";
  std::string error;
  std::string hint;
  std::optional<Time> last_poll;     // The last good one.
  std::optional<Time> caught_up_at;  // The last that left nothing unread.
  Duration poll_time{0};
  std::optional<Time> oldest_since;        // Of the oldest open transaction.
  std::optional<std::int64_t> oldest_pid;  // Nothing if it is prepared.
};

Health load_health(Sqlite& state, std::int64_t job);
void save_health(Sqlite& state, std::int64_t job, const Health& health);

}  // namespace rowcall::state
