#pragma once

#include "agent/config/config.hpp"

namespace rowcall {

// Tells each of the job's tables which names the job and its sinks use for columns, and where the job's
// knowledge of those columns is saved.
void tell_tables_of_columns(JobConfig& job, const Config& config);

}  // namespace rowcall
