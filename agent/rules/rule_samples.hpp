#pragma once

#include <string>
#include <vector>

#include "agent/config/config.hpp"

namespace rowcall {

// The newest row of the first table that a rule's `source_table` stands for and that has one, as the first
// of these jobs reads it. Throws Error or pg::Failure.
std::string sample_row(const std::vector<const JobConfig*>& jobs, const std::string& source_table);

}  // namespace rowcall
