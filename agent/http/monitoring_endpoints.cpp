#include "agent/health/diagnosis.hpp"
#include "agent/http/context.hpp"
#include "agent/http/metrics.hpp"

namespace rowcall::http {

Response get_metrics(const Context& context, const Request& /*request*/) {
  return {200, "text/plain; version=0.0.4; charset=utf-8",
          metrics_text(*context.config, context.reports(), context.reader.report_alerts(*context.config))};
}

// It needs no token, so it names no cause: an error's text may hold host names and row values.
Response get_health(const Context& context, const Request& /*request*/) {
  Json::Object faults;
  for (const auto& job : context.reports()) {
    const auto config = context.config->find_job(job.name);
    if (!config) continue;
    if (job.state == state::JobState::stopped) {
      faults.emplace_back(job.name, "stopped");
    } else if (health::is_stale(*config, job, now())) {
      faults.emplace_back(job.name, "stale");
    }
  }
  if (faults.empty()) return json_response(Json::Object{{"status", "ok"}});
  return json_response(Json::Object{{"status", "unhealthy"}, {"jobs", Json(std::move(faults))}}, 503);
}

}  // namespace rowcall::http
