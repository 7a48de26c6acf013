#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/reason.hpp"
#include "core/time.hpp"

namespace rowcall::state {

// One try of a run.
struct Attempt {
  // The values are saved. A try that finds the sink unreachable is not counted in a run's `tries`.
  enum class Outcome : std::uint8_t { ok, failed, unreachable, skipped };

  Time time;  // When it ended.
  Outcome outcome = Outcome::ok;
  Reason detail;  // Empty if the receiver took the event.

  bool operator==(const Attempt&) const = default;
};

// The earliest first.
using Attempts = std::vector<Attempt>;

std::string_view name_of(Attempt::Outcome outcome);

// Keeps the list short: of several tries in a row that found the sink unreachable only the last stays, and a
// very long list loses its middle.
void add_attempt(Attempts& attempts, Attempt attempt);

void drop_outside_words(Attempts& attempts);

// The commands that show the tries of one run, and those of a sink.
std::string runs_command(std::string_view event_id);
std::string runs_command(std::string_view job, std::string_view sink);

// `error` is the run's, as it is saved. A detail that repeats the one before it, or the run's error, takes no
// room.
std::string encode_attempts(const Attempts& attempts, std::string_view error);
Attempts decode_attempts(std::string_view bytes, std::string_view error);

}  // namespace rowcall::state
