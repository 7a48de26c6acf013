#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "agent/config/config.hpp"
#include "agent/polling/job_record.hpp"
#include "agent/state/file.hpp"

namespace rowcall {

// Gives one table of a job a new base, at once, whether or not a service is running. Waiting runs stay.
// Returns the base, if it is a cursor value.
std::optional<std::string> restart_table(state::File& state, const JobConfig& job, std::size_t table,
                                         const Start& start,
                                         const std::function<void(const PollProgress&)>& show);

}  // namespace rowcall
