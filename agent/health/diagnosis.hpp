#pragma once

#include <optional>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/report.hpp"

// What "well" means, for `status`, the console, the metrics and the alerts. It is pure: all that it knows is
// in the job's settings and its report, so every process comes to the same result.
namespace rowcall::health {

// What is wrong with the job, the gravest first. A job without problems is healthy.
std::vector<state::JobProblem> problems_of(const JobConfig& config, const state::JobReport& job, Time time);

// These stand in for the settings of a job that only other agents know. It then owes no poll, and has no
// limit.
const JobConfig& unknown_settings();

// The reports, each with its problems. A job that is no longer configured has none.
std::vector<state::JobReport> diagnosed(const Config& config, std::vector<state::JobReport> jobs, Time time);

// When the poll after the last good one is due. Nothing before the first, or for a job that only takes
// webhooks.
std::optional<Time> next_poll_due(const JobConfig& config, const state::JobReport& job);

// Whether that poll is overdue by more than the job's grace, for whatever reason.
bool is_stale(const JobConfig& config, const state::JobReport& job, Time time);

// Whether a job without problems has yet to show that it works: it is paused, it has only been excused from
// polling, or runs that have failed before are queued again.
bool is_unproven(const JobConfig& config, const state::JobReport& job, Time time);

}  // namespace rowcall::health
