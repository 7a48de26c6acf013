#include <algorithm>
#include <string_view>

#include "agent/config/alerts.hpp"
#include "agent/state/reports/outlook.hpp"
#include "agent/state/sql/agent_settings.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/progress_text.hpp"
#include "agent/state/sql/steps.hpp"
#include "cursor/source.hpp"

namespace rowcall::state {
namespace {

template <typename Item>
Item& named(std::vector<Item>& items, const std::string& name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found != items.end() ? *found : items.emplace_back(Item{name});
}

// The report of one job while it is being filled in.
struct JobDraft {
  const SavedJob* saved = nullptr;
  JobReport report;
  std::ptrdiff_t named_tables = 0;
};

// The row has the table's name and progress.
void add_table(const Query& row, JobDraft& draft) {
  std::vector<TableReport>& tables = draft.report.tables;
  // A pattern may add thousands of tables, which must not be searched for each other.
  const auto end = tables.begin() + draft.named_tables;
  const auto found = std::ranges::find(tables.begin(), end, row.view(0), &TableReport::name);
  TableReport& table = found != end ? *found : tables.emplace_back(TableReport{.name = row.text(0)});
  static_cast<SourceStatus&>(table) = SourceStatus::of(progress_in(row, 1));
}

void add_configured_tables(const SavedJob* job, const JobConfig& config, JobReport& report) {
  for (const TableSpec& entry : config.tables) {
    if (!entry.pattern) {
      report.tables.push_back({.name = entry.text()});
      continue;
    }
    const auto is_match = [&](const auto& table) {
      const auto name = pg::QualifiedName::try_parse(table.first);
      return !table.second.removed && name && entry.pattern->matches(*name);
    };
    if (job != nullptr && job->health.last_poll && std::ranges::none_of(job->tables, is_match))
      report.unmatched_patterns.push_back(entry.text());
  }
}

// Gives the error of the last saved run that has one.
std::string add_run_errors(Engine& state, std::int64_t id, const SinkPlace& place, SinkReport& sink) {
  const auto error_in = [](const Query& run) {
    return Reason::from_saved(run.view(0)).pointing_to(runs_command(run.view(1)));
  };
  const auto first_error = [&](std::string_view sql) {
    for (auto rows = state.scan(sql, id); rows.next();) {
      if (!place.done.contains(rows.integer(2))) return error_in(rows);
    }
    return std::string();
  };
  std::string last = first_error(
      "SELECT error, event_id, position FROM runs WHERE sink = ? AND error <> '' ORDER BY position DESC");
  if (last.empty()) return last;
  if (auto failed = state.query(
          "SELECT error, event_id FROM runs WHERE sink = ? AND failed = 1 ORDER BY since DESC LIMIT 1", id);
      failed.next())
    sink.failed_run_error = error_in(failed);
  sink.retrying_run_error = first_error(
      "SELECT error, event_id, position FROM runs {INDEXED BY runs_due|} "
      "WHERE sink = ? AND due IS NOT NULL AND tries > 0 AND error <> '' ORDER BY due DESC");
  return last;
}

constexpr const char* sinks_sql =
    "SELECT " PLACE_COLUMNS
    ", job, id, name, delivered, failed, skipped, outage_since, broken_rules, "
    "(SELECT count(*) FROM runs WHERE sink = s.id AND failed = 0), "
    "(SELECT count(*) FROM runs WHERE sink = s.id AND failed = 1), "
    "(SELECT count(*) FROM runs WHERE sink = s.id AND failed = 2), "
    "(SELECT min(since) FROM runs WHERE sink = s.id AND failed = 0), "
    "(SELECT time FROM log WHERE job = s.job AND last >= s.position ORDER BY last LIMIT 1), "
    "(SELECT count(*) FROM runs WHERE sink = s.id AND failed = 1 AND overtaken = 1), "
    "(SELECT CAST(sum({max|greatest}(count, 1)) AS int8) FROM refills JOIN tables t ON t.id = source "
    "WHERE sink = s.id AND is_replay = 0 AND t.removed_at IS NULL), "
    "(SELECT CAST(sum(count) AS int8) FROM refills JOIN tables t ON t.id = source "
    "WHERE sink = s.id AND is_replay = 1 AND t.removed_at IS NULL) "
    "FROM sinks s WHERE job BETWEEN ? AND ? ORDER BY job, name";

void add_sink(Engine& state, const Query& row, JobDraft& draft) {
  enum Column : std::uint8_t {
    id = place_column_count + 1,
    name,
    delivered,
    failed,
    skipped,
    outage_since,
    broken_rules,
    runs,
    oldest_run = runs + 3,
    oldest_logged,
    overtaken,
    refills,
    replays
  };
  SinkReport& sink = named(draft.report.sinks, row.text(name));
  sink.total = {row.integer(delivered), row.integer(failed), row.integer(skipped)};
  const SinkPlace place = place_in(row);
  const auto count = [&](RunState run_state) { return row.integer(int{runs} + run_state); };
  const std::int64_t logged = draft.report.events + 1 - place.position - place.passed.size();
  sink.failed = count(run_has_failed);
  sink.overtaken = row.integer(overtaken);
  sink.refills = row.integer(refills);
  sink.replays = row.integer(replays);
  sink.pace = place.pace;
  sink.pending = std::max<std::int64_t>(count(run_waits) - place.done.size(), 0) +
                 count(run_awaits_first_step) + logged + sink.refills + sink.replays;
  for (const auto& time : {row.maybe_time(oldest_run), row.maybe_time(oldest_logged)}) {
    if (time) sink.oldest_pending = std::min(*time, sink.oldest_pending.value_or(*time));
  }

  const bool has_runs = count(run_waits) + count(run_has_failed) + count(run_awaits_first_step) > 0;
  const std::string run_error = has_runs ? add_run_errors(state, row.integer(id), place, sink) : "";
  sink.error =
      place.outage.empty() ? run_error : place.outage.pointing_to(runs_command(draft.report.name, sink.name));
  sink.outage_since = row.maybe_time(outage_since);
  const HealthSettings& job = draft.report.standing.settings;
  const HealthSettings::Sink* settings = job.find_sink(sink.name);
  if (!row.is_null(broken_rules) && settings != nullptr && settings->has_rules_table) {
    const Json faults = Json::parse(row.view(broken_rules));
    for (const Json& fault : faults.items()) sink.broken_rules.push_back(fault.as_string());
  }
  if (settings == nullptr) {
    sink.state = "removed";
  } else if (place.paused) {
    sink.state = "paused";
  } else if (!place.outage.empty()) {
    sink.state = "unreachable";
  } else if ((settings->blocks_on_failure && !run_error.empty()) ||
             (sink.pending > 0 && draft.report.backlog_bytes >= job.max_backlog &&
              held_bytes(state, row.integer(id)) >= job.max_backlog)) {
    sink.state = "blocked";
  } else if (draft.report.state != JobState::paused && draft.report.is_known_to_an_agent &&
             logged + sink.refills + sink.replays > 0) {
    sink.outlook = outlook_of(sink, *settings, now());
  }
}

void sum_up(JobReport& report) {
  const Time present = now();
  const Health& health = report.health;
  if (health.caught_up_at && (report.state != JobState::ok || health.caught_up_at != health.last_poll)) {
    report.lag = std::max(report.lag, present - *health.caught_up_at);
  }
  report.error = health.error;
  for (const SinkReport& sink : report.sinks) {
    report.pending += sink.pending;
    report.failed += sink.failed;
    if (sink.state == "removed" || sink.state == "paused") continue;
    if (sink.oldest_pending) report.lag = std::max(report.lag, present - *sink.oldest_pending);
    if (report.error.empty()) report.error = sink.error;
  }
}

JobDraft draft_of(const SavedJob* job, const JobConfig* config, Standing standing) {
  JobDraft draft{job,
                 {.name = config != nullptr ? config->name : job->name, .standing = std::move(standing)}};
  JobReport& report = draft.report;
  if (config != nullptr) add_configured_tables(job, *config, report);
  for (const auto& sink : report.standing.settings.sinks) named(report.sinks, sink.name);
  draft.named_tables = std::ssize(report.tables);
  if (job != nullptr) {
    report.id = job->id;
    report.health = job->health;
    report.timezone = job->timezone;
  }
  report.state = report.health.state;
  if (report.standing.listing == Listing::absent) {
    report.state = JobState::removed;
  } else if (report.standing.listing == Listing::disabled || (job != nullptr && job->paused)) {
    report.state = JobState::paused;
  }
  return draft;
}

// The number of statements does not grow with that of the jobs, as long as no runs are saved.
std::vector<JobReport> finish(Engine& state, std::vector<JobDraft> drafts,
                              const std::vector<AgentReport>& agents) {
  std::map<std::int64_t, JobDraft*> by_id;
  for (JobDraft& draft : drafts) {
    if (draft.saved == nullptr) continue;
    by_id[draft.saved->id] = &draft;
    const auto owner = std::ranges::find(agents, draft.saved->owner, &AgentReport::token);
    if (owner != agents.end()) draft.report.owner = owner->name;
  }
  const auto for_each_row = [&](std::string_view sql, int job_column, const auto& add) {
    if (by_id.empty()) return;
    for (auto rows = state.query(sql, by_id.begin()->first, by_id.rbegin()->first); rows.next();) {
      if (const auto found = by_id.find(rows.integer(job_column)); found != by_id.end())
        add(rows, *found->second);
    }
  };
  for_each_row(
      "SELECT id, log_end - 1, (SELECT count(*) FROM timers WHERE job = jobs.id) + "
      "(SELECT CAST(coalesce(sum(count - 1), 0) AS int8) FROM timers {INDEXED BY timer_pages|} WHERE job = "
      "jobs.id AND last_group IS NOT NULL), " BACKLOG_BYTES ", filtered FROM jobs WHERE id BETWEEN ? AND ?",
      0, [](const Query& row, JobDraft& draft) {
        draft.report.events = row.integer(1);
        draft.report.timers = row.integer(2);
        draft.report.backlog_bytes = row.integer(3);
        draft.report.filtered = row.integer(4);
      });
  for_each_row("SELECT name, " PROGRESS_COLUMNS
               ", job FROM tables t WHERE job BETWEEN ? AND ? AND removed_at IS NULL "
               "AND progress IS NOT NULL ORDER BY job, name",
               3, add_table);
  for_each_row(sinks_sql, place_column_count,
               [&](const Query& row, JobDraft& draft) { add_sink(state, row, draft); });

  std::vector<JobReport> reports;
  reports.reserve(drafts.size());
  for (JobDraft& draft : drafts) sum_up(reports.emplace_back(std::move(draft.report)));
  return reports;
}

}  // namespace

std::vector<JobReport> Reports::jobs(const Config& config) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  const SavedJobs saved = read_saved_jobs(state_);
  std::map<std::int64_t, const SavedJob*> others;
  for (const auto& [name, job] : saved) {
    if (!is_alert_job(name)) others[job.id] = &job;
  }
  const std::string home = home_of(config);
  const bool any_agent_is_live = store_.is_in_use();
  const auto refusals = read_refused_reloads(state_);
  std::map<std::int64_t, StandingFacts> facts;
  std::map<std::int64_t, RefusedReload> refused_for;
  for (auto& [id, taken] : read_job_settings(state_)) {
    facts[id].is_asked_at_home = !config.state_schema || taken.home == home;
    facts[id].taken = std::move(taken);
  }
  for (Query row = store_.jobs_of_live_agents(); row.next();) {
    facts[row.integer(0)].a_live_agent_knows_it = true;
    facts[row.integer(0)].a_live_agent_runs_it |= row.integer(2) != 0;
    if (const auto refusal = refusals.find(row.integer(1)); refusal != refusals.end())
      refused_for.emplace(row.integer(0), refusal->second);
  }

  std::vector<JobDraft> drafts;
  const auto add_draft = [&](const SavedJob* job, const JobConfig* configured) {
    const std::int64_t id = job != nullptr ? job->id : 0;
    StandingFacts& known = facts[id];
    known.configured = configured;
    known.has_run = job != nullptr && job->health.state != JobState::never_polled;
    known.any_agent_is_live = any_agent_is_live;
    drafts.push_back(draft_of(job, configured, standing_of(known)));
    drafts.back().report.is_known_to_an_agent = known.a_live_agent_knows_it;
    if (refused_for.contains(id)) drafts.back().report.refused_reload = refused_for.at(id);
  };
  for (const auto& job : config.jobs) {
    const auto found = saved.find(job->name);
    add_draft(found != saved.end() ? &found->second : nullptr, job.get());
    others.erase(drafts.back().report.id);
  }
  for (const auto& [id, job] : others) add_draft(job, nullptr);
  return finish(state_, std::move(drafts), store_.agents());
}

std::vector<JobReport> Reports::alerts(const Config& config) {
  if (config.alert_jobs.empty()) return {};
  const Transaction snapshot(state_, Transaction::Mode::read);
  std::vector<JobReport> reports;
  for (const auto& job : config.alert_jobs) {
    const std::optional<SavedJob> saved = read_job(state_, job->name);
    const Standing standing{Listing::enabled, Runner::present, HealthSettings::of(*job)};
    reports.push_back(std::move(
        finish(state_, {draft_of(saved ? &*saved : nullptr, job.get(), standing)}, store_.agents()).front()));
  }
  return reports;
}

}  // namespace rowcall::state
