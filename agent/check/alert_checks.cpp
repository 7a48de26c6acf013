#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "agent/check/checks.hpp"
#include "agent/health/alert.hpp"

namespace rowcall {
namespace {

bool is_alert_field(const NameUse& use) {
  return use.kind == NameUse::Kind::bare && std::ranges::count(health::alert_fields, use.name) > 0;
}

void check_names_in_alerts(const Config& config, const SinkConfig& sink, Findings& findings) {
  // A sink that also serves a job may be written for both rows and alerts.
  const bool serves_a_job =
      std::ranges::any_of(config.jobs, [&](const auto& job) { return job->find_sink(sink.name) != nullptr; });
  if (serves_a_job && std::ranges::any_of(sink.names, is_alert_field)) return;
  std::set<std::string> seen;
  for (const NameUse& use : sink.names) {
    if (use.kind != NameUse::Kind::bare || is_alert_field(use) || reserved_name(use.name) ||
        !seen.insert(use.name).second)
      continue;
    findings.problems.warn(
        use.place, fmt::format(R"(sink "{}": "{}" has no value in an alert)", sink.name, use.name),
        serves_a_job ? "give the alerts a sink of their own" : "an alert has job, state, problems and text");
  }
}

}  // namespace

void check_alert_names(const Config& config, Findings& findings) {
  for (const auto& job : config.alert_jobs) check_names_in_alerts(config, *job->sinks.front(), findings);
}

void check_alert_sinks(const Config& config, Findings& findings) {
  for (const auto& job : config.alert_jobs) {
    for (const Problem& problem : job->sinks.front()->sink->check_use({}))
      findings.problems.error(problem.place, "alerts: " + problem.message, problem.hint);
  }
}

}  // namespace rowcall
