#include "agent/health/diagnosis.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "core/settings/units.hpp"
#include "core/text.hpp"

namespace rowcall::health {
namespace {

using namespace std::chrono_literals;
using state::HealthSettings;
using state::JobProblem;
using state::JobReport;
using state::JobState;
using Kind = JobProblem::Kind;

// A restart of a service takes less than this.
constexpr Duration grace_for_agent = 10s;

// How overdue a poll may be.
Duration grace_for(const JobReport& job) {
  const HealthSettings& settings = job.standing.settings;
  const Duration grace = settings.schedule ? 5min : std::clamp<Duration>(3 * settings.interval, 10s, 5min);
  if (job.state != JobState::ok && job.state != JobState::never_polled) return grace;
  // Nothing has gone wrong yet, so it may only be slow.
  return grace + 2 * job.health.poll_time + settings.timeout;
}

// Nothing for a job that owes no poll, or that no agent has started yet.
std::optional<Time> poll_owed_since(const JobReport& job) {
  const HealthSettings& settings = job.standing.settings;
  if (job.state == JobState::paused || (!settings.has_tables && !settings.schedule)) return std::nullopt;
  return std::max(next_poll_due(job), job.health.grace_began);
}

std::string hint_or(const state::Health& health, const std::string& otherwise) {
  return health.hint.empty() ? otherwise : health.hint;
}

JobProblem stale_polls(const JobReport& job, Time time) {
  const state::Health& health = job.health;
  const std::string overdue =
      fmt::format("a poll is {} overdue", format_duration(time - poll_owed_since(job).value_or(time)));
  if (job.state == JobState::waiting) {
    return {.kind = Kind::polls_stale,
            .cause = fmt::format("{}: {}", overdue, health.error),
            .cure = hint_or(health, "polling goes on by itself once that is over"),
            .since = std::max(health.state_since, health.grace_began)};
  }
  return {
      .kind = Kind::polls_stale,
      .cause = overdue,
      .cure = "see that `rowcall run` is running with this job; from cron, set `interval` to cron's period"};
}

// Cron leaves no trace between its runs. A job that owes polls is stale without it, but one that only takes
// events shows its absence by those that wait.
bool has_missed_cron(const JobReport& job, Time time) {
  if (job.is_known_to_an_agent || poll_owed_since(job)) return false;
  return std::ranges::any_of(job.sinks, [&](const state::SinkReport& sink) {
    return sink.state != "paused" && sink.oldest_pending &&
           time > *std::max(sink.oldest_pending, job.health.last_poll) + job.standing.settings.interval +
                      grace_for(job);
  });
}

std::optional<JobProblem> lack_of_agent(const JobReport& job, Time time) {
  if (job.state == JobState::paused ||
      (job.standing.runner == state::Runner::present && !has_missed_cron(job, time)))
    return std::nullopt;
  if (job.standing.runner == state::Runner::none_yet) {
    return JobProblem{.kind = Kind::never_started,
                      .cause = "no agent has started the job",
                      .cure =
                          "start `rowcall run`, or reload the agent that is running; `rowcall check` tells "
                          "whether that would be refused"};
  }
  const std::optional<Time> last_sign = std::max(job.health.last_poll, job.health.grace_began);
  if (last_sign && time <= *last_sign + grace_for_agent) return std::nullopt;
  return JobProblem{
      .kind = Kind::no_agent,
      .cause = fmt::format("no agent runs the job; the last one was that of {}", job.standing.home),
      .cure = fmt::format("start an agent that has it enabled, or see the log of one that is running; if it "
                          "is not to run, `rowcall pause {0}`, or "
                          "take it out everywhere and `rowcall forget {0}`",
                          job.name)};
}

// Without an agent, no poll is tried again, so what the last one found says little.
void add_poll_problems(const JobReport& job, Time time, std::vector<JobProblem>& problems) {
  const state::Health& health = job.health;
  const std::optional<JobProblem> lack = lack_of_agent(job, time);
  if (lack) problems.push_back(*lack);
  if (job.state == JobState::stopped) {
    problems.push_back(
        {.kind = Kind::job_stopped,
         .cause = "the job is stopped: " + health.error,
         .cure = hint_or(health,
                         fmt::format("`rowcall reset {} --to beginning` sends every row again", job.name)),
         .since = health.state_since});
  } else if (!lack && job.state == JobState::failing) {
    problems.push_back(
        {.kind = Kind::polls_failing,
         .cause = "polls fail: " + health.error,
         .cure =
             hint_or(health,
                     "`rowcall check` tests the database and the job; polls are tried again by "
                     "themselves, also with a secret's changed file, but an edit of the job needs a reload"),
         .since = health.state_since});
  } else if (!lack && is_stale(job, time)) {
    problems.push_back(stale_polls(job, time));
  }
}

JobProblem failed_runs(const JobReport& job, const state::SinkReport& sink) {
  std::string cure = fmt::format(
      "see `rowcall runs --job {0} --status failed`, then `rowcall retry {0}` or `rowcall discard {0}`",
      job.name);
  if (sink.overtaken > 0) {
    cure += fmt::format(
        "; `retry` leaves the {} that later events of the same rows have overtaken, and "
        "`rowcall discard {} --overtaken` drops only those",
        sink.overtaken, job.name);
  }
  return {.kind = Kind::runs_failed,
          .sink = sink.name,
          .cause = fmt::format("{} {} failed, since sink \"{}\" has had an error: {}", sink.failed,
                               sink.failed == 1 ? "run has" : "runs have", sink.name, sink.failed_run_error),
          .cure = std::move(cure)};
}

JobProblem removed_sink(const JobReport& job, const state::SinkReport& sink) {
  return {.kind = Kind::sink_removed,
          .sink = sink.name,
          .cause = fmt::format("sink \"{}\" is no longer in the job, with {} undelivered", sink.name,
                               count_of(sink.pending + sink.failed, "run")),
          .cure = fmt::format("put it back under that name and reload, to send them; or drop them with "
                              "`rowcall forget {} --sink {}`",
                              job.name, sink.name)};
}

std::vector<JobProblem> problems_of_removed(const JobReport& job) {
  const std::int64_t undelivered = job.pending + job.failed + job.timers;
  if (undelivered == 0) return {};
  return {{.kind = Kind::job_removed,
           .cause = fmt::format("the job is no longer configured, with {} undelivered",
                                count_of(undelivered, "run")),
           .cure = fmt::format("put it back and reload, to send them; or drop them with `rowcall forget {}`",
                               job.name)}};
}

JobProblem refused_reload(const state::RefusedReload& refused) {
  return {.kind = Kind::reload_refused,
          .cause = fmt::format("the agent of {} has refused a reload, and keeps its old configuration: {}",
                               refused.home, refused.cause),
          .cure = refused.hint.empty() ? "reload it again" : refused.hint,
          .since = refused.time};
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
  if (sink.state == "removed") {
    if (sink.pending + sink.failed > 0) problems.push_back(removed_sink(job, sink));
    return;
  }
  if (sink.failed > 0) problems.push_back(failed_runs(job, sink));
  // A paused job or sink makes no tries, so what the last one found may be long over.
  if (job.state == JobState::paused || sink.state == "paused") return;
  add_delivery_problem(job, sink, problems);
  for (const std::string& fault : sink.broken_rules) {
    problems.push_back({.kind = Kind::rule_broken,
                        .sink = sink.name,
                        .cause = fmt::format("sink \"{}\" has a broken {}", sink.name, fault),
                        .cure = fmt::format("correct the rule or switch it off; its runs fail until then, "
                                            "and `rowcall retry {}` repeats them",
                                            job.name)});
  }
}

// A sweep goes on only while the job polls, and an agent that has just started has had no time for it.
void add_sweep_problem(const JobReport& job, std::vector<JobProblem>& problems) {
  const state::Health& health = job.health;
  const auto is_overdue = [&](const state::TableReport& table) {
    return table.sweep_overdue_at && health.last_poll > table.sweep_overdue_at;
  };
  const auto table = std::ranges::find_if(job.tables, is_overdue);
  if (table == job.tables.end() || job.state == JobState::paused ||
      (health.grace_began && *health.last_poll < *health.grace_began + longest_wait_for_sweep))
    return;
  problems.push_back(
      {.kind = Kind::sweep_overdue,
       .cause = fmt::format("a sweep of {} is overdue, so what the cursor cannot find is late", table->name),
       .cure = "raise max_rows_per_poll if the polls use it up, and see that `rowcall check` misses no "
               "index; if the table is too large for its `sweep`, set a longer one",
       .since = table->sweep_overdue_at});
}

void add_lag_problem(const JobReport& job, Time time, std::vector<JobProblem>& problems) {
  const std::optional<Duration> most = job.standing.settings.max_lag;
  if (!most || job.lag <= *most || job.state == JobState::paused) return;
  problems.push_back(
      {.kind = Kind::lagging,
       .cause = fmt::format("the job is {} behind, and max_lag is {}", format_duration(job.lag),
                            format_duration(*most)),
       .cure = "`rowcall status` shows whether its polls or a sink are behind, and what holds that sink back",
       .since = time - (job.lag - *most)});
}

void add_doubt_problem(const JobReport& job, std::vector<JobProblem>& problems) {
  const auto table =
      std::ranges::find_if(job.tables, [](const state::TableReport& each) { return each.doubt.has_value(); });
  // A job that is stopped for it has said so.
  if (table != job.tables.end() && job.health.state != JobState::stopped)
    problems.push_back(
        {.kind = Kind::rows_in_doubt, .cause = table->doubt->cause, .cure = table->doubt->cure});
}

void add_backlog_problem(const JobReport& job, std::vector<JobProblem>& problems) {
  const std::int64_t most = job.standing.settings.max_backlog;
  if (job.backlog_bytes <= most - most / 5) return;
  problems.push_back(
      {.kind = Kind::backlog_nearly_full,
       .cause = fmt::format("the backlog is {}, and the job takes no new events from max_backlog = {} on",
                            format_size(job.backlog_bytes), format_size(most)),
       .cure =
           "`rowcall status` shows which sink is behind, removed or has failed runs; or raise max_backlog"});
}

}  // namespace

std::vector<JobProblem> problems_of(const JobReport& job, Time time) {
  if (job.state == JobState::removed) return problems_of_removed(job);
  std::vector<JobProblem> problems;
  if (job.refused_reload) problems.push_back(refused_reload(*job.refused_reload));
  add_poll_problems(job, time, problems);
  for (const state::SinkReport& sink : job.sinks) add_sink_problems(job, sink, problems);
  add_lag_problem(job, time, problems);
  add_sweep_problem(job, problems);
  add_doubt_problem(job, problems);
  add_backlog_problem(job, problems);
  std::ranges::stable_sort(problems, {}, &JobProblem::kind);
  return problems;
}

std::vector<JobReport> diagnosed(std::vector<JobReport> jobs, Time time) {
  for (JobReport& job : jobs) job.problems = problems_of(job, time);
  return jobs;
}

std::optional<Time> next_poll_due(const JobReport& job) {
  const state::Health& health = job.health;
  const HealthSettings& settings = job.standing.settings;
  if (!health.last_poll) return std::nullopt;
  if (!settings.schedule)
    return settings.has_tables ? std::optional(*health.last_poll + settings.interval) : std::nullopt;
  try {
    return settings.schedule->next(*health.last_poll,
                                   settings.timezone.empty() ? job.timezone : settings.timezone);
  } catch (const Error&) {
    // The server's zone is unknown here, which the job's own polls report.
    return health.last_poll;
  }
}

bool is_stale(const JobReport& job, Time time) {
  const std::optional<Time> owed = poll_owed_since(job);
  return owed && time > *owed + grace_for(job);
}

bool is_unproven(const JobReport& job, Time time) {
  if (job.state == JobState::removed) return false;
  const auto has = [&](Kind kind) { return std::ranges::count(job.problems, kind, &JobProblem::kind) > 0; };
  if (job.state == JobState::paused || has(Kind::no_agent)) return true;
  const std::optional<Time> due = next_poll_due(job);
  const bool polls_well = job.state == JobState::ok && job.standing.runner == state::Runner::present &&
                          (!due || time <= *due + grace_for(job));
  if (!polls_well && !has(Kind::job_stopped) && !has(Kind::polls_failing) && !has(Kind::polls_stale))
    return true;
  return std::ranges::any_of(job.sinks, [&](const state::SinkReport& sink) {
    return sink.state != "removed" && !sink.error.empty() &&
           std::ranges::count(job.problems, sink.name, &JobProblem::sink) == 0;
  });
}

}  // namespace rowcall::health
