#include <fmt/core.h>

#include <algorithm>

#include "agent/check/advice.hpp"
#include "agent/check/catalog.hpp"
#include "agent/check/checks.hpp"
#include "agent/rules/rule_sources.hpp"
#include "core/zones/zone.hpp"

namespace rowcall {
namespace {

void check_standby(const JobConfig& job, Findings& findings) {
  if (job.tables.empty()) return;
  if (job.tables.front().captures) {
    return findings.error(job, job.written.place_of("database"), "its database is a standby",
                          "a job with `capture` empties its log, and so needs the primary");
  }
  const auto with_cursor =
      std::ranges::find_if(job.tables, [](const auto& table) { return table.cursor.has_value(); });
  if (with_cursor != job.tables.end()) {
    findings.warn(
        job, job.written.place_of("database"),
        "its database is a standby, which shows the primary's transactions only once they have written; "
        "rows whose cursor value was drawn more than lookback before that " +
            outcome_below_cursor(*with_cursor),
        "poll the primary, or raise lookback above the longest transaction");
  }
  if (job.wake_on) {
    findings.warn(job, job.written.place_of("wake_on"),
                  "wake_on has no effect, since a standby refuses LISTEN",
                  "poll the primary, or shorten interval");
  }
}

void check_timezone(pg::Connection& connection, const JobConfig& job) {
  if (job.timezone.empty() && (job.schedule || job.due)) const Zone known(server_timezone(connection));
}

void check_database(const pg::Database& database, const Config& config, Findings& findings) {
  pg::Connection connection(database);
  catalog::Server server;
  try {
    server = catalog::server(connection);
  } catch (const Error& failure) {
    findings.problems.error(database.place, failure.reveal(), failure.hint());
    return;
  }
  findings.notes.push_back(fmt::format("database \"{}\": PostgreSQL {}, database {}, role {}", database.name,
                                       server.version, server.database, server.role));
  for (const auto& job : config.jobs) {
    if (!job->database || job->database->name != database.name) continue;
    if (server.is_standby) check_standby(*job, findings);
    try {
      check_tables(connection, config, *job, server.role, findings);
      check_related_queries(connection, *job, findings);
      check_timezone(connection, *job);
    } catch (const Error& failure) {
      findings.error(*job, job->written.place, failure.reveal(), failure.hint());
    }
  }
}

void check_sink(const SinkConfig& sink, Findings& findings) {
  std::vector<Problem> found;
  try {
    found = sink.sink->check();
  } catch (const Error& failure) {
    found.push_back({.message = failure.reveal(), .hint = failure.hint()});
  }
  const std::string subject = fmt::format("sink \"{}\": ", sink.name);
  for (auto& problem : found) {
    const Place& place = problem.place.file.empty() ? sink.place : problem.place;
    const std::string message =
        problem.message.starts_with(subject) ? problem.message : subject + problem.message;
    findings.problems.add({problem.severity, place, message, std::move(problem.hint)});
  }
}

}  // namespace

void check_live(const Config& config, Findings& findings) {
  check_state(config, findings);
  if (!findings.problems.has_errors()) check_health(config, findings);
  for (const auto& database : config.databases) check_database(database, config, findings);
  for (const auto& sink : config.sinks) {
    check_sink(*sink, findings);
    check_rules(*sink, config, findings.problems);
  }
  check_alert_sinks(config, findings);
}

}  // namespace rowcall
