#pragma once

#include <vector>

#include "agent/state/reports/report.hpp"

namespace rowcall {

// A line for each run, as `runs` and `why` show them.
void print_runs(const std::vector<state::RunReport>& runs, bool with_tables);

}  // namespace rowcall
