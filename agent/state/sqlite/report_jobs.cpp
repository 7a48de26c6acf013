#include <algorithm>
#include <string_view>
#include <unordered_set>

#include "agent/config/alerts.hpp"
#include "agent/state/sqlite/backend.hpp"
#include "agent/state/sqlite/steps.hpp"
#include "cursor/progress.hpp"
#include "sinks/lua/rules.hpp"

namespace rowcall::state {
namespace {

template <typename Item>
Item& named(std::vector<Item>& items, const std::string& name) {
  const auto found = std::ranges::find(items, name, &Item::name);
  return found != items.end() ? *found : items.emplace_back(Item{name});
}

void add_tables(Sqlite& state, const JobRow& job, JobReport& report) {
  // A pattern may add thousands of tables, which must not be searched for each other.
  const auto named_tables = std::ssize(report.tables);
  for (auto rows = state.query("SELECT name, progress FROM tables WHERE job = ? AND removed_at IS NULL AND "
                               "progress NOT NULL ORDER BY name",
                               job.id);
       rows.next();) {
    const auto end = report.tables.begin() + named_tables;
    const auto found = std::ranges::find(report.tables.begin(), end, rows.view(0), &TableReport::name);
    TableReport& table = found != end ? *found : report.tables.emplace_back(TableReport{rows.text(0)});
    const Progress progress = Progress::decode(rows.text(1));
    const std::optional<CursorProgress>& cursor = progress.cursor;
    table.doubted_from = progress.server.doubted_from;
    if (!cursor) continue;
    if (!cursor->frontier.values.empty()) table.cursor = cursor->frontier.values[0];
    table.future_rows = cursor->future_rows;
    table.late_rows = cursor->late_rows;
    table.null_cursor_rows = cursor->null_rows;
    table.rows_below_cursor = progress.sweep.rows_below_cursor;
    table.below_cursor_cause = progress.sweep.cause;
    table.below_cursor_cure = progress.sweep.cure;
    if (!progress.copy) table.swept_from = cursor->oldest.first_value();
  }
}

void add_configured_tables(const std::optional<SavedJob>& job, const JobConfig& config, JobReport& report) {
  for (const TableSpec& entry : config.tables) {
    if (!entry.pattern) {
      report.tables.push_back({entry.text()});
      continue;
    }
    const auto is_match = [&](const auto& table) {
      const auto name = pg::QualifiedName::try_parse(table.first);
      return !table.second.removed && name && entry.pattern->matches(*name);
    };
    if (job && job->health.last_poll && std::ranges::none_of(job->tables, is_match))
      report.unmatched_patterns.push_back(entry.text());
  }
}

void add_backlog(Sqlite& state, const JobRow& job, std::int64_t id, const SinkPlace& place,
                 SinkReport& sink) {
  const auto count = [&](RunState failed) {
    return state.integer("SELECT count(*) FROM runs WHERE sink = ? AND failed = ?", id, failed).value_or(0);
  };
  sink.failed = count(run_has_failed);
  sink.pending =
      std::max<std::int64_t>(count(run_waits) - place.done.size(), 0) + count(run_awaits_first_step) -
      place.passed.size() +
      state.integer("SELECT log_end - ? FROM jobs WHERE id = ?", place.position, job.id).value_or(0);
  auto oldest = state.query(
      "SELECT min(time) FROM (SELECT min(since) time FROM runs WHERE sink = ? AND failed = 0 UNION ALL "
      "SELECT * FROM (SELECT time FROM log WHERE job = ? AND last >= ? ORDER BY last LIMIT 1))",
      id, job.id, place.position);
  if (oldest.next()) sink.oldest_pending = oldest.maybe_time(0);
}

void add_run_errors(Sqlite& state, std::int64_t id, const SinkPlace& place, SinkReport& sink) {
  if (auto failed =
          state.query("SELECT error FROM runs WHERE sink = ? AND failed = 1 ORDER BY since DESC LIMIT 1", id);
      failed.next())
    sink.failed_run_error = failed.text(0);
  for (auto rows = state.query("SELECT error, position FROM runs INDEXED BY runs_due "
                               "WHERE sink = ? AND due IS NOT NULL AND tries > 0 ORDER BY due DESC",
                               id);
       sink.retrying_run_error.empty() && rows.next();) {
    if (!place.done.contains(rows.integer(1))) sink.retrying_run_error = rows.text(0);
  }
}

void add_sinks(Sqlite& state, const JobRow& job, const JobConfig* config, JobReport& report) {
  for (auto rows = state.query(
           "SELECT id, name, delivered, failed, skipped, outage_since, broken_rules FROM sinks WHERE job = ?",
           job.id);
       rows.next();) {
    const std::int64_t id = rows.integer(0);
    SinkReport& sink = named(report.sinks, rows.text(1));
    sink.total = {rows.integer(2), rows.integer(3), rows.integer(4)};
    const SinkPlace place = read_place(state, id);
    add_backlog(state, job, id, place, sink);

    auto last = state.query(
        "SELECT error, position FROM runs WHERE sink = ? AND error <> '' ORDER BY position DESC", id);
    bool has_errors = last.next();
    while (has_errors && place.done.contains(last.integer(1))) has_errors = last.next();
    sink.error = has_errors && place.outage.empty() ? last.text(0) : place.outage;
    const SinkConfig* settings = config != nullptr ? config->find_sink(sink.name) : nullptr;
    if (has_errors) add_run_errors(state, id, place, sink);
    sink.outage_since = rows.maybe_time(5);
    if (!rows.is_null(6) && settings != nullptr && lua::rules_table_of(*settings) != nullptr) {
      const Json faults = Json::parse(rows.view(6));
      for (const Json& fault : faults.items()) sink.broken_rules.push_back(fault.as_string());
    }
    if (settings == nullptr) {
      sink.state = "removed";
    } else if (!place.outage.empty()) {
      sink.state = "unreachable";
    } else if ((settings->block_on_failure && has_errors) ||
               (sink.pending > 0 && held_bytes(state, id) >= config->max_backlog)) {
      sink.state = "blocked";
    }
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
    if (sink.state == "removed") continue;
    if (sink.oldest_pending) report.lag = std::max(report.lag, present - *sink.oldest_pending);
    if (report.error.empty()) report.error = sink.error;
  }
}

JobReport report_job(Sqlite& state, const std::optional<SavedJob>& job, const JobConfig* config) {
  JobReport report{config != nullptr ? config->name : job->name};
  if (config != nullptr) {
    add_configured_tables(job, *config, report);
    for (const auto& sink : config->sinks) named(report.sinks, sink->name);
  }
  if (job) {
    report.id = job->id;
    report.health = job->health;
    report.timezone = job->timezone;
    report.events = state.integer("SELECT log_end - 1 FROM jobs WHERE id = ?", job->id).value_or(0);
    report.timers = state.integer("SELECT count(*) FROM timers WHERE job = ?", job->id).value_or(0);
    report.backlog_bytes = state.integer("SELECT backlog_bytes FROM jobs WHERE id = ?", job->id).value_or(0);
    add_tables(state, *job, report);
    add_sinks(state, *job, config, report);
  }
  report.state = report.health.state;
  if (config == nullptr) {
    report.state = JobState::removed;
  } else if (!config->enabled || (job && job->paused)) {
    report.state = JobState::paused;
  }
  sum_up(report);
  return report;
}

}  // namespace

std::vector<JobReport> SqliteStore::report_jobs(const Config& config) {
  Sqlite& state = *file_;
  const Transaction snapshot(state, Transaction::Mode::read);
  std::vector<JobReport> reports;
  reports.reserve(config.jobs.size());
  std::unordered_set<std::string_view> configured;
  for (const auto& job : config.jobs) {
    reports.push_back(report_job(state, read_job(state, job->name), job.get()));
    configured.insert(job->name);
  }
  for (const auto& [id, job] : read_jobs(state)) {
    if (!configured.contains(job.name) && !is_alert_job(job.name))
      reports.push_back(report_job(state, read_job(state, job.name), nullptr));
  }
  return reports;
}

std::vector<JobReport> SqliteStore::report_alerts(const Config& config) {
  const Transaction snapshot(*file_, Transaction::Mode::read);
  std::vector<JobReport> reports;
  reports.reserve(config.alert_jobs.size());
  for (const auto& job : config.alert_jobs)
    reports.push_back(report_job(*file_, read_job(*file_, job->name), job.get()));
  return reports;
}

}  // namespace rowcall::state
