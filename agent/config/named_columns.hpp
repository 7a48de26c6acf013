#pragma once

#include "agent/config/config.hpp"

namespace rowcall {

// Tells each of the job's tables which names the job and its sinks use for columns, and where the job's
// knowledge of those columns is saved.
void tell_tables_of_columns(JobConfig& job, const Config& config);

// The data of an import event has these in place of columns. The job's `when` is never asked about one.
bool is_import_field(const JobConfig& job, const NameUse& use);

}  // namespace rowcall
