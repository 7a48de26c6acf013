#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "agent/check/checks.hpp"
#include "agent/config/vars.hpp"

namespace rowcall {
namespace {

void note_filter(const JobConfig& job, Findings& findings) {
  if (!job.events.contains(EventKind::update)) return;
  for (const auto& table : job.tables) {
    if (table.where.empty()) continue;
    findings.note(
        job, fmt::format("a row of {} that enters `where` is an insert, and one that leaves it a delete; "
                         "to fire when a row becomes something, use `when`",
                         table.text()));
  }
}

// Most receivers never write back, so this is no warning.
void note_loops(const JobConfig& job, Findings& findings) {
  for (const auto& sink : job.sinks) {
    if (!sink->sink->traits().may_write_back) continue;
    if (const auto risk = risk_of_loop(job, *sink, "such a write looks like anyone else's"))
      findings.note(job, fmt::format("note: {}; if so, {}", *risk, cure_for_loop));
  }
}

std::set<std::string> used_sinks(const Config& config) {
  std::set<std::string> names;
  for (const auto* jobs : {&config.jobs, &config.alert_jobs}) {
    for (const auto& job : *jobs) {
      for (const auto& sink : job->sinks) names.insert(sink->name);
    }
  }
  return names;
}

}  // namespace

std::optional<std::string> risk_of_loop(const JobConfig& job, const SinkConfig& sink,
                                        const std::string& why) {
  if (!job.events.contains(EventKind::update) || job.when || !job.changed.empty() || sink.when)
    return std::nullopt;
  return fmt::format(
      "if sink \"{}\" leads to an update of the row, the job fires again without end, since {}", sink.name,
      why);
}

void check_offline(const Config& config, Findings& findings) {
  if (config.jobs.empty()) {
    findings.problems.warn({config.file.string()}, "no job is defined", "`rowcall init TABLE` prints one");
  }
  for (const std::string& name : unset_vars(config.vars))
    findings.notes.push_back(
        fmt::format("var \"{}\" has no value here, so what it fills in is not checked", name));
  for (const auto& job : config.jobs) {
    note_filter(*job, findings);
    check_related_names(config, *job, findings);
    note_loops(*job, findings);
  }
  check_alert_names(config, findings);
  for (const std::set<std::string> used = used_sinks(config); const auto& sink : config.sinks) {
    if (used.contains(sink->name)) continue;
    findings.problems.warn(sink->place, fmt::format("sink \"{}\": no job uses it", sink->name),
                           "add it to a job's sinks");
  }
}

}  // namespace rowcall
