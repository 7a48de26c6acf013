#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/event/event.hpp"

namespace rowcall::state {

// The values of the first two are saved.
enum class RunStatus : std::uint8_t { ok, skipped, failed, queued, running };

// What a run keeps of its event, besides its id and its row's key.
struct RunCause {
  EventKind kind = EventKind::insert;
  EventSource source = EventSource::records;

  bool operator==(const RunCause&) const = default;
};

// A run of any kind, whose strings belong to someone else, so that a search can look at millions.
struct RunView {
  EventId id;
  RunStatus status = RunStatus::ok;
  std::int64_t tries = 0;
  std::string_view error;  // As Reason::saved() gives it.
  Duration duration{0};
  Time time;
  Time found;
  std::string_view table;
  std::string_view key;           // As key_of() gives it.
  std::string_view attempts;      // Encoded, and without the try that delivered it.
  std::optional<RunCause> cause;  // Up to format 7, the history did not keep it.
};

std::string_view name_of(RunStatus status);
// The key of the event's row as JSON; empty if it has none.
std::string key_of(const Event& event);
// The value of what key_of() gives.
Json parse_key(std::string_view key);

}  // namespace rowcall::state
