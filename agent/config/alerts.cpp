#include "agent/config/alerts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "agent/config/tables.hpp"

namespace rowcall {
namespace {

constexpr std::string_view alert_job_prefix = "alerts:";

void refuse_unfit_alert_sink(Section& agent, const SinkConfig& sink) {
  const auto refuse = [&](std::string_view why) {
    agent.error("alerts", fmt::format("alerts: sink \"{}\" {}", sink.name, why),
                "give the alerts a sink of their own");
  };
  if (!sink.after.empty()) refuse(fmt::format("runs after \"{}\", but an alert has no steps", sink.after));
  if (sink.has_rules_table()) refuse("has a rules_table, whose rules take only a table's rows");
}

}  // namespace

void read_alerts(Section& agent, Config& config) {
  const auto written = agent.list("alerts");
  if (!written || written->empty()) return;
  for (const std::string& name : read_names(agent, "alerts").value_or(std::vector<std::string>())) {
    const auto sink = config.sink_for(agent, "alerts", name);
    if (!sink) continue;
    refuse_unfit_alert_sink(agent, *sink);
    config.alert_jobs.push_back(std::make_shared<JobConfig>(
        JobConfig{.name = std::string(alert_job_prefix) + name, .written = agent.table(), .sinks = {sink}}));
  }
}

bool is_alert_job(std::string_view name) {
  return name.starts_with(alert_job_prefix);
}

}  // namespace rowcall
