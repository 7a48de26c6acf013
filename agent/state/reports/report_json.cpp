#include "agent/state/reports/report.hpp"

#include <algorithm>
#include <array>
#include <functional>

namespace rowcall::state {
namespace {

Json or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

Json or_null(const std::optional<Time>& time) {
  return time ? Json(format_time(*time)) : Json();
}

Json list_of(const auto& items, const auto& to_json) {
  Json::Array list;
  for (const auto& item : items) list.push_back(std::invoke(to_json, item));
  return {std::move(list)};
}

Json milliseconds(Duration duration) {
  return {static_cast<std::int64_t>(duration.count())};
}

Json table_json(const TableReport& table) {
  return Json::Object{
      {"name", table.name},
      {"cursor", table.cursor ? Json(*table.cursor) : Json()},
      {"copying", table.copying ? Json(Json::Object{{"rows", table.copying->rows},
                                                    {"of_about", table.copying->of_about}})
                                : Json()},
      {"capture_log_bytes", table.capture_log_bytes ? Json(*table.capture_log_bytes) : Json()},
      {"last_sweep", table.last_sweep ? Json(Json::Object{{"ended", format_time(table.last_sweep->ended)},
                                                          {"took_ms", milliseconds(table.last_sweep->took)}})
                                      : Json()},
      {"future_rows", table.future_rows},
      {"late_rows", table.late_rows},
      {"null_cursor_rows", table.null_cursor_rows},
      {"rows_below_cursor", table.rows_below_cursor},
      {"below_cursor_cause", or_null(table.below_cursor_cause)},
      {"below_cursor_hint", or_null(table.below_cursor_cure)},
      {"doubted_from", or_null(table.doubted_from.value_or(""))},
      {"swept_from", or_null(table.swept_from.value_or(""))}};
}

Json outlook_json(const Outlook& outlook) {
  return Json::Object{{"runs_per_second", outlook.runs_per_second},
                      {"time_left_ms", milliseconds(outlook.time_left)},
                      {"bounds", list_of(outlook.bounds, [](const std::string& key) { return Json(key); })}};
}

Json sink_json(const SinkReport& sink) {
  return Json::Object{{"name", sink.name},
                      {"state", sink.state},
                      {"pending", sink.pending},
                      {"failed", sink.failed},
                      {"overtaken", sink.overtaken},
                      {"refills", sink.refills},
                      {"replays", sink.replays},
                      {"outlook", sink.outlook ? outlook_json(*sink.outlook) : Json()},
                      {"delivered", sink.total.delivered},
                      {"skipped", sink.total.skipped},
                      {"error", or_null(sink.error)}};
}

Json attempt_json(const Attempt& attempt) {
  return Json::Object{{"time", format_time(attempt.time)},
                      {"outcome", std::string(name_of(attempt.outcome))},
                      {"detail", or_null(attempt.detail.reveal())}};
}

}  // namespace

std::string name_of(JobProblem::Kind kind) {
  constexpr std::array names{"state_unreachable", "job_stopped",        "no_agent",      "never_started",
                             "reload_refused",    "polls_failing",      "polls_stale",   "sink_unreachable",
                             "sink_blocked",      "runs_failed",        "rows_in_doubt", "job_removed",
                             "sink_removed",      "rule_broken",        "runs_retrying", "lagging",
                             "sweep_overdue",     "backlog_nearly_full"};
  return names.at(static_cast<std::size_t>(kind));
}

Json JobProblem::to_json() const {
  return Json::Object{{"kind", name_of(kind)},
                      {"sink", or_null(sink)},
                      {"cause", cause},
                      {"cure", cure},
                      {"since", or_null(since)}};
}

Json JobReport::to_json() const {
  Json oldest;
  if (health.oldest_since) {
    oldest = Json::Object{{"pid", health.oldest_pid ? Json(*health.oldest_pid) : Json()},
                          {"since", or_null(health.oldest_since)}};
  }
  return Json::Object{
      {"name", name},
      {"state", name_of(state)},
      {"owner", or_null(owner.value_or(""))},
      {"healthy", is_healthy()},
      {"problems", list_of(problems, &JobProblem::to_json)},
      {"last_poll", or_null(health.last_poll)},
      {"lag_seconds", static_cast<double>(lag.count()) / 1000},
      {"events", events},
      {"pending", pending},
      {"failed", failed},
      {"timers", timers},
      {"backlog_bytes", backlog_bytes},
      {"error", or_null(error)},
      {"error_in_full", or_null(health.error_in_full.reveal())},
      {"hint", or_null(health.hint)},
      {"oldest_transaction", oldest},
      {"tables", list_of(tables, table_json)},
      {"unmatched_patterns", Json::Array(unmatched_patterns.begin(), unmatched_patterns.end())},
      {"sinks", list_of(sinks, sink_json)}};
}

Json RunReport::to_json() const {
  Json::Object members{{"id", id},
                       {"job", job},
                       {"sink", sink},
                       {"status", status},
                       {"overtaken", overtaken},
                       {"tries", tries},
                       {"error", or_null(error)},
                       {"duration_ms", duration ? milliseconds(*duration) : Json()},
                       {"next_try", or_null(next_try)},
                       {"time", format_time(time)},
                       {"found", format_time(found)},
                       {"table", or_null(table)},
                       {"key", key},
                       {"event", cause ? Json(std::string(name_of(cause->kind))) : Json()},
                       {"source", cause ? Json(std::string(name_of(cause->source))) : Json()},
                       {"attempts", list_of(attempts, attempt_json)}};
  if (row) members.emplace_back("row", Json::parse(*row));
  return {std::move(members)};
}

Json agents_json(const std::vector<AgentReport>& agents, const std::vector<JobReport>& jobs) {
  Json::Array list;
  for (const AgentReport& agent : agents) {
    list.emplace_back(Json::Object{
        {"name", agent.name},
        {"version", agent.version},
        {"since", format_time(agent.since)},
        {"once", agent.runs_once},
        {"jobs", std::int64_t{std::ranges::count(jobs, std::optional(agent.name), &JobReport::owner)}}});
  }
  return {std::move(list)};
}

Json status_json(const std::vector<JobReport>& jobs, const HistoryReport& history, bool agent_is_running,
                 const std::vector<AgentReport>& agents) {
  return Json::Object{
      {"agent", Json(Json::Object{{"running", agent_is_running}})},
      {"agents", agents_json(agents, jobs)},
      {"history", Json(Json::Object{{"since", or_null(history.since)}, {"bytes", history.bytes}})},
      {"jobs", list_of(jobs, &JobReport::to_json)}};
}

Json runs_json(const std::vector<RunReport>& runs) {
  return list_of(runs, &RunReport::to_json);
}

}  // namespace rowcall::state
