#pragma once

#include <map>

#include "agent/state/reports/report.hpp"
#include "agent/state/reports/standing.hpp"
#include "agent/state/sql/registration.hpp"

// What agents save of their configurations, so that every host judges the jobs alike. The caller holds a
// transaction.
namespace rowcall::state {

// For an agent that has started, reloaded or got a new token. `taken` are jobs that it has just become the
// owner of, or keeps.
void save_agent_settings(Engine& state, std::int64_t token, const Config& config, bool runs_once);
void save_job_settings(Engine& state, const JobsById& taken, const Config& config, bool runs_once);

// Both by id.
std::map<std::int64_t, StandingFacts::Taken> read_job_settings(Engine& state);
std::map<std::int64_t, RefusedReload> read_refused_reloads(Engine& state);

}  // namespace rowcall::state
