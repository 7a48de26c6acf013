#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agent/state/reports/report.hpp"
#include "core/event/event.hpp"

// What an alert says.
namespace rowcall::health {

enum class AlertState { unwell, recovered };

// The members of an alert's $TriggerData. Only one about several jobs has the last.
constexpr std::array<std::string_view, 5> alert_fields{"job", "state", "problems", "text", "jobs"};

// The `job` of an alert about several. News of that name is about this agent's state, and so about all jobs.
constexpr std::string_view all_jobs = "*";

struct JobNews {
  std::string job;
  std::vector<state::JobProblem> problems;  // None if it has recovered.
  Duration lasted{0};                       // For one that has.
};

// One alert about all of these jobs, of which there is at least one.
Json alert_data(AlertState state, std::span<const JobNews> news);

// The event that takes it to a sink.
Event alert_event(const Json& data, Time time);

}  // namespace rowcall::health
