#pragma once

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "agent/config/config.hpp"
#include "core/pg/connection.hpp"
#include "cursor/lookup/without_lag.hpp"

namespace rowcall {

// Event::related, or why this event's own values cannot have it.
using RelatedRows = std::variant<std::string, Error>;

// Runs the job's `related` queries for these events, many to a statement. It gives a result for each of the
// first events: at least one, and all of them unless that takes too much memory.
// Throws Error if the fault is no event's: the database is away, or a query fails whatever its values are.
// No standby answers that is behind `last_read`, which is by default what the job has saved.
std::vector<RelatedRows> read_related(pg::Connection& connection, const JobConfig& job,
                                      std::span<const Event* const> events, LastRead last_read = {});

// The same for one event.
RelatedRows read_related(pg::Connection& connection, const JobConfig& job, const Event& event);

}  // namespace rowcall
