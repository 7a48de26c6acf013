#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/report.hpp"

namespace rowcall::http {

// When the poll after the last good one is due. Nothing before the first, or for a job that only takes
// webhooks.
std::optional<Time> next_poll_due(const JobConfig& job, const state::JobReport& report);

// What /metrics and `status --prometheus` give.
std::string metrics_text(const Config& config, const std::vector<state::JobReport>& jobs);

}  // namespace rowcall::http
