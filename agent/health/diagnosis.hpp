#pragma once

#include <optional>
#include <vector>

#include "agent/state/reports/report.hpp"

// What "well" means, for `status`, `check`, the console, the metrics and the alerts. It is pure: all that it
// knows is in the job's report, so every process on every host comes to the same result.
namespace rowcall::health {

// What is wrong with the job, the gravest first. A job without problems is healthy.
std::vector<state::JobProblem> problems_of(const state::JobReport& job, Time time);

// The reports, each with its problems.
std::vector<state::JobReport> diagnosed(std::vector<state::JobReport> jobs, Time time);

// When the poll after the last good one is due. Nothing before the first, or for a job that only takes
// webhooks.
std::optional<Time> next_poll_due(const state::JobReport& job);

// Whether that poll is overdue by more than the job's grace, for whatever reason.
bool is_stale(const state::JobReport& job, Time time);

// Whether a problem that the job does not have may only be hidden: the job is paused, it has only just
// begun its grace period, or runs that have failed before are queued again. The report has its problems.
bool is_unproven(const state::JobReport& job, Time time);

}  // namespace rowcall::health
