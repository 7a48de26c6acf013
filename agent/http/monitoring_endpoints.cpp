#include <algorithm>

#include "agent/health/diagnosis.hpp"
#include "agent/http/context.hpp"
#include "agent/http/metrics.hpp"

namespace rowcall::http {
namespace {

// Each job of a shared state is in the metrics of one agent: its owner, or else the oldest.
void keep_own_jobs(std::vector<state::JobReport>& jobs, std::vector<state::AgentReport> agents) {
  std::erase_if(agents, [](const state::AgentReport& agent) { return agent.runs_once; });
  const std::string self = state::agent_name();
  std::erase_if(jobs, [&](const state::JobReport& job) {
    const auto owner = std::ranges::find(agents, job.owner.value_or(""), &state::AgentReport::name);
    return agents.empty() || (owner != agents.end() ? *owner : agents.front()).name != self;
  });
}

}  // namespace

Response get_metrics(const Context& context, const Request& /*request*/) {
  std::vector<state::JobReport> jobs = context.reports();
  std::vector<state::JobReport> alerts = context.reader.reports().alerts(*context.config);
  if (context.config->state_schema) {
    const std::vector<state::AgentReport> agents = context.reader.agents();
    keep_own_jobs(jobs, agents);
    keep_own_jobs(alerts, agents);
  }
  return {200, "text/plain; version=0.0.4; charset=utf-8", metrics_text(jobs, alerts)};
}

// It needs no token, so it names no cause: an error's text may hold host names and row values.
Response get_health(const Context& context, const Request& /*request*/) {
  Json::Object faults;
  for (const auto& job : context.reports()) {
    if (job.state == state::JobState::stopped) {
      faults.emplace_back(job.name, "stopped");
    } else if (health::is_stale(job, now())) {
      faults.emplace_back(job.name, "stale");
    }
  }
  if (faults.empty()) return json_response(Json::Object{{"status", "ok"}});
  return json_response(Json::Object{{"status", "unhealthy"}, {"jobs", Json(std::move(faults))}}, 503);
}

}  // namespace rowcall::http
