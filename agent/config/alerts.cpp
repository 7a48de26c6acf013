#include "agent/config/alerts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "agent/config/tables.hpp"
#include "core/text.hpp"
#include "sinks/lua/rules.hpp"

namespace rowcall {
namespace {

constexpr std::string_view alert_job_prefix = "alerts:";

void refuse_unknown_alert_sink(Section& agent, const Config& config, const std::string& name) {
  std::vector<std::string> known;
  known.reserve(config.sinks.size());
  for (const auto& sink : config.sinks) known.push_back(sink->name);
  const std::string nearest = did_you_mean(name, known);
  agent.error("alerts", fmt::format("alerts: there is no sink \"{}\"", name),
              nearest.empty() ? fmt::format("define it as [sinks.{}]", name) : nearest);
}

void refuse_unfit_alert_sink(Section& agent, const SinkConfig& sink) {
  const auto refuse = [&](std::string_view why) {
    agent.error("alerts", fmt::format("alerts: sink \"{}\" {}", sink.name, why),
                "give the alerts a sink of their own");
  };
  if (!sink.after.empty()) refuse(fmt::format("runs after \"{}\", but an alert has no steps", sink.after));
  if (lua::rules_table_of(sink) != nullptr) refuse("has a rules_table, whose rules take only a table's rows");
}

}  // namespace

void read_alerts(Section& agent, Config& config, bool all_read) {
  const auto written = agent.list("alerts");
  if (!written || written->empty()) return;
  for (const std::string& name : read_names(agent, "alerts").value_or(std::vector<std::string>())) {
    const auto sink =
        std::ranges::find_if(config.sinks, [&](const auto& each) { return each->name == name; });
    if (sink == config.sinks.end()) {
      if (all_read) refuse_unknown_alert_sink(agent, config, name);
      continue;
    }
    refuse_unfit_alert_sink(agent, **sink);
    config.alert_jobs.push_back(std::make_shared<JobConfig>(
        JobConfig{.name = std::string(alert_job_prefix) + name, .written = agent.table(), .sinks = {*sink}}));
  }
}

bool is_alert_job(std::string_view name) {
  return name.starts_with(alert_job_prefix);
}

}  // namespace rowcall
