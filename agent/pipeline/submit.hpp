#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/config/config.hpp"
#include "agent/state/file.hpp"

namespace rowcall {

// An event that no poll has found.
struct Submission {
  // A manual one runs at once; the others pass the job's conditions and timers.
  EventSource source = EventSource::manual;
  Origin origin;
  std::string row;  // One line of JSON.
  std::optional<std::string> idempotency_key;
};

// Found without the database, which may be down, so a primary key is known only once the job has polled.
// The table may be null.
Origin last_seen_origin(state::File& state, const JobConfig& job, const TableSpec* table);

// Gives the event's id once it is on disk; for a repeated key, that of the first event.
// A running service notices it within a moment.
EventId submit(state::File& state, const JobConfig& job, const Submission& submission);

}  // namespace rowcall
