#pragma once

#include <functional>
#include <optional>
#include <string>

#include "agent/polling/job_record.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// The cursor value after which a table that began with `start` fires, if there is one.
std::optional<std::string> base_of(const Start& start, const Progress& progress);

// Gives one table of a job a new base, at once, whether or not a service is running. Waiting runs stay.
// Returns the base, if it is a cursor value.
std::optional<std::string> restart_table(state::Store& store, const JobConfig& job, const TableSpec& table,
                                         const Start& start,
                                         const std::function<void(const PollProgress&)>& show);

}  // namespace rowcall
