#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/reason.hpp"
#include "core/time.hpp"

namespace rowcall::state {

// A job is `waiting` for room, a lock or a standby, and `stopped` until a reset. Only reports use
// the last two states.
enum class JobState { never_polled, ok, waiting, failing, stopped, paused, removed };

// The names are saved and shown.
constexpr std::array<std::string_view, 7> job_state_names{"new",     "ok",     "waiting", "failing",
                                                          "stopped", "paused", "removed"};

inline std::string name_of(JobState state) {
  return std::string(job_state_names.at(static_cast<std::size_t>(state)));
}

// How a job's polls are going.
struct Health {
  JobState state = JobState::never_polled;
  std::string error;
  std::string hint;
  std::optional<Time> last_poll;     // The last good one.
  std::optional<Time> caught_up_at;  // The last that left nothing unread.
  Duration poll_time{0};
  std::optional<Time> oldest_since;        // Of the oldest open transaction.
  std::optional<std::int64_t> oldest_pid;  // Nothing if that transaction is prepared.
  // No poll is overdue from before this: the job was started or resumed then, or a long poll was advancing.
  std::optional<Time> grace_began;
  std::optional<Time> state_since;  // The store keeps this by itself.
  OutsideWords error_in_full;       // Only `status` and the full token show it.

  void set_error(const Reason& reason) {
    error = reason.pointing_to("rowcall status");
    error_in_full = reason.in_full;
  }
};

}  // namespace rowcall::state
