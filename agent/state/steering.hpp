#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "agent/config/config.hpp"
#include "agent/state/file.hpp"

// What the commands and the console do to a job. Each is one synced transaction, which a running service acts
// on within a moment.
namespace rowcall::state {

struct RunChoice {
  std::string job;
  std::optional<std::string> sink;
  std::optional<std::string> id;
};

// Each gives the number of runs that it took.
std::int64_t retry_runs(File& state, const RunChoice& choice);
std::int64_t discard_runs(File& state, const RunChoice& choice);

// False if it was so already.
bool pause_job(File& state, const JobConfig& job);
bool resume_job(File& state, const JobConfig& job);

}  // namespace rowcall::state
