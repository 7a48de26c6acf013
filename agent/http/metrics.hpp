#pragma once

#include <string>
#include <vector>

#include "agent/state/reports/report.hpp"

namespace rowcall::http {

// What /metrics and `status --prometheus` give.
std::string metrics_text(const std::vector<state::JobReport>& jobs,
                         const std::vector<state::JobReport>& alerts);

}  // namespace rowcall::http
