#pragma once

#include <span>

#include "agent/config/config.hpp"

namespace rowcall {

// Fills in each job's `sharers`, and counts them toward its `edition`.
void find_sharers(std::span<const std::shared_ptr<JobConfig>> jobs);

}  // namespace rowcall
