#pragma once

#include "agent/pipeline/running_job.hpp"

namespace rowcall {

// Gives the tables of a captured job's patterns that have been dropped, and whose logs may have entries that
// the job has not read. `listed` are the names of its last listing, and `numberings` those of `present`.
std::vector<TableSpec> dropped_tables(pg::Connection& connection, const RunningJob& job,
                                      std::span<const std::string> listed, std::span<const TableSpec> present,
                                      std::span<const std::string> numberings);

}  // namespace rowcall
