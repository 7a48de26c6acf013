#include "agent/health/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>

#include "core/settings/units.hpp"

namespace rowcall::health {
namespace {

using namespace std::chrono_literals;
using state::JobProblem;
using state::JobReport;
using state::JobState;
using Kind = JobProblem::Kind;

// How overdue a poll may be.
Duration grace_for(const JobConfig& config, const JobReport& job) {
  const Duration grace = config.schedule ? 5min : std::clamp<Duration>(3 * config.interval, 10s, 5min);
  if (job.state != JobState::ok && job.state != JobState::never_polled) return grace;
  // Nothing has gone wrong yet, so it may only be slow.
  return grace + 2 * job.health.poll_time + (config.database ? config.database->timeout : 0s);
}

// Nothing for a job that owes no poll, or that no agent has started yet.
std::optional<Time> poll_owed_since(const JobConfig& config, const JobReport& job) {
  if (job.state == JobState::paused || (config.tables.empty() && !config.schedule)) return std::nullopt;
  return std::max(next_poll_due(config, job), job.health.excused_at);
}

std::string hint_or(const state::Health& health, const std::string& otherwise) {
  return health.hint.empty() ? otherwise : health.hint;
}

JobProblem stale_polls(const JobConfig& config, const JobReport& job, Time time) {
  const state::Health& health = job.health;
  const std::string overdue = fmt::format(
      "a poll is {} overdue", format_duration(time - poll_owed_since(config, job).value_or(time)));
  if (job.state == JobState::waiting) {
    return {.kind = Kind::polls_stale,
            .cause = fmt::format("{}: {}", overdue, health.error),
            .cure = hint_or(health, "polling goes on by itself once that is over"),
            .since = std::max(health.state_since, health.excused_at)};
  }
  return {
      .kind = Kind::polls_stale,
      .cause = overdue,
      .cure = "see that `rowcall run` is running with this job; from cron, set `interval` to cron's period"};
}

void add_poll_problem(const JobConfig& config, const JobReport& job, Time time,
                      std::vector<JobProblem>& problems) {
  const state::Health& health = job.health;
  if (job.state == JobState::stopped) {
    problems.push_back(
        {.kind = Kind::job_stopped,
         .cause = "the job is stopped: " + health.error,
         .cure = hint_or(health, fmt::format("move its cursor with `rowcall reset {}`", job.name)),
         .since = health.state_since});
  } else if (job.state == JobState::failing) {
    problems.push_back(
        {.kind = Kind::polls_failing,
         .cause = "polls fail: " + health.error,
         .cure = hint_or(health, "`rowcall check` tests the database and the job; polling resumes by itself"),
         .since = health.state_since});
  } else if (is_stale(config, job, time)) {
    problems.push_back(stale_polls(config, job, time));
  }
}

JobProblem failed_runs(const JobReport& job, const state::SinkReport& sink) {
  return {.kind = Kind::runs_failed,
          .sink = sink.name,
          .cause = fmt::format("{} {} failed, since sink \"{}\" has had an error: {}", sink.failed,
                               sink.failed == 1 ? "run has" : "runs have", sink.name, sink.failed_run_error),
          .cure = fmt::format("see `rowcall runs --job {0} --status failed`, then `rowcall retry {0}` or "
                              "`rowcall discard {0}`",
                              job.name)};
}

// At most one of these is given, since each explains the later ones.
void add_delivery_problem(const JobReport& job, const state::SinkReport& sink,
                          std::vector<JobProblem>& problems) {
  if (sink.state == "unreachable") {
    problems.push_back({.kind = Kind::sink_unreachable,
                        .sink = sink.name,
                        .cause = fmt::format("sink \"{}\" is unreachable: {}", sink.name, sink.error),
                        .cure = "bring the receiver back, or correct the sink; its runs wait, and then go on",
                        .since = sink.outage_since});
  } else if (sink.state == "blocked") {
    const std::string why = sink.error.empty() ? "the runs that are held back fill max_backlog" : sink.error;
    problems.push_back(
        {.kind = Kind::sink_blocked,
         .sink = sink.name,
         .cause = fmt::format("sink \"{}\" is blocked: {}", sink.name, why),
         .cure = fmt::format("`rowcall runs --job {0}` shows which runs hold it up; `rowcall retry {0}` or "
                             "`rowcall discard {0}` frees it",
                             job.name)});
  } else if (!sink.retrying_run_error.empty()) {
    problems.push_back(
        {.kind = Kind::runs_retrying,
         .sink = sink.name,
         .cause = fmt::format("a try has failed at sink \"{}\": {}", sink.name, sink.retrying_run_error),
         .cure = fmt::format("it is tried again by itself; once the cause is fixed, `rowcall retry {}` does "
                             "so at once",
                             job.name)});
  }
}

void add_sink_problems(const JobReport& job, const state::SinkReport& sink,
                       std::vector<JobProblem>& problems) {
  if (sink.state == "removed") return;
  if (sink.failed > 0) problems.push_back(failed_runs(job, sink));
  // A paused job makes no tries, so what the last one found may be long over.
  if (job.state == JobState::paused) return;
  add_delivery_problem(job, sink, problems);
  for (const std::string& fault : sink.broken_rules) {
    problems.push_back({.kind = Kind::rule_broken,
                        .sink = sink.name,
                        .cause = fmt::format("sink \"{}\" has a broken {}", sink.name, fault),
                        .cure = "correct the rule or switch it off; until then, rows pass it by"});
  }
}

void add_backlog_problem(const JobConfig& config, const JobReport& job, std::vector<JobProblem>& problems) {
  if (job.backlog_bytes <= config.max_backlog - config.max_backlog / 5) return;
  problems.push_back(
      {.kind = Kind::backlog_nearly_full,
       .cause = fmt::format("the backlog is {}, and the job takes no new events from max_backlog = {} on",
                            format_size(job.backlog_bytes), format_size(config.max_backlog)),
       .cure =
           "`rowcall status` shows which sink is behind, removed or has failed runs; or raise max_backlog"});
}

}  // namespace

std::vector<JobProblem> problems_of(const JobConfig& config, const JobReport& job, Time time) {
  std::vector<JobProblem> problems;
  add_poll_problem(config, job, time, problems);
  for (const state::SinkReport& sink : job.sinks) add_sink_problems(job, sink, problems);
  add_backlog_problem(config, job, problems);
  std::ranges::stable_sort(problems, {}, &JobProblem::kind);
  return problems;
}

const JobConfig& unknown_settings() {
  static const JobConfig settings{.max_backlog = INT64_MAX};
  return settings;
}

std::vector<JobReport> diagnosed(const Config& config, std::vector<JobReport> jobs, Time time) {
  std::unordered_map<std::string_view, const JobConfig*> configured;
  for (const auto& job : config.jobs) configured.emplace(job->name, job.get());
  for (JobReport& job : jobs) {
    if (const auto found = configured.find(job.name); found != configured.end()) {
      job.problems = problems_of(*found->second, job, time);
    } else if (job.state != JobState::removed) {
      job.problems = problems_of(unknown_settings(), job, time);
    }
  }
  return jobs;
}

std::optional<Time> next_poll_due(const JobConfig& config, const JobReport& job) {
  const state::Health& health = job.health;
  if (!health.last_poll) return std::nullopt;
  if (!config.schedule)
    return config.tables.empty() ? std::nullopt : std::optional(*health.last_poll + config.interval);
  try {
    return config.schedule->next(*health.last_poll, config.timezone.empty() ? job.timezone : config.timezone);
  } catch (const Error&) {
    // The server's zone is unknown here, which the job's own polls report.
    return health.last_poll;
  }
}

bool is_stale(const JobConfig& config, const JobReport& job, Time time) {
  const std::optional<Time> owed = poll_owed_since(config, job);
  return owed && time > *owed + grace_for(config, job);
}

bool is_unproven(const JobConfig& config, const JobReport& job, Time time) {
  if (job.state != JobState::ok) return true;
  const std::optional<Time> due = next_poll_due(config, job);
  if (due && time > *due + grace_for(config, job)) return true;
  return std::ranges::any_of(job.sinks, [](const state::SinkReport& sink) {
    return sink.state != "removed" && !sink.error.empty();
  });
}

}  // namespace rowcall::health
