#include <fmt/core.h>

#include <algorithm>

#include "agent/health/diagnosis.hpp"
#include "agent/http/context.hpp"
#include "core/settings/units.hpp"
#include "core/version.hpp"
#include "sinks/lua/rules.hpp"

namespace rowcall::http {
namespace {

constexpr std::size_t most_runs = 200;
constexpr std::size_t most_row_shown = 256 << 10;

std::string rhythm_of(const JobConfig& job) {
  if (job.schedule) return "on " + job.schedule->text();
  return job.tables.empty() ? "by webhook" : "every " + format_duration(job.interval);
}

Json job_json(const Context& context, const state::JobReport& job) {
  Json::Object members = job.to_json().members();
  members.emplace_back("history", context.monitor.history(job.name));
  const auto config = context.config->find_job(job.name);
  if (!config) return members;
  Json::Array rule_sinks;
  for (const auto& sink : config->sinks) {
    if (lua::rules_table_of(*sink) != nullptr) rule_sinks.emplace_back(sink->name);
  }
  members.emplace_back("rule_sinks", std::move(rule_sinks));
  members.emplace_back("rhythm", rhythm_of(*config));
  members.emplace_back("stale",
                       job.state != state::JobState::stopped && health::is_stale(*config, job, now()));
  return members;
}

std::optional<std::string> checked_id(std::optional<std::string> id) {
  if (id && !EventId::parse(*id)) throw Refusal(400, fmt::format("\"{}\" is no event id", *id));
  return id;
}

std::vector<state::RunReport> runs_for(const Context& context, const state::RunFilter& filter) {
  std::vector<state::RunReport> runs = context.searcher.report_runs(filter);
  std::erase_if(runs, [&](const state::RunReport& run) { return !context.covers(run.job); });
  return runs;
}

Response change_runs(const Context& context, const Request& request,
                     std::int64_t (state::Store::*action)(const state::RunChoice&), std::string_view done) {
  const Json body = request.read_object();
  const state::RunChoice choice{required_text(body, "job"), optional_text(body, "sink"),
                                checked_id(optional_text(body, "id"))};
  // A removed job's runs can be retried and discarded too.
  const auto job = context.writer.find_job(choice.job);
  if (!job || !context.covers(choice.job)) context.job(choice.job);
  if (job && choice.sink && !job->sinks.contains(*choice.sink))
    throw Refusal(404, fmt::format("job \"{}\" has no sink \"{}\"", choice.job, *choice.sink));
  const std::int64_t count = (context.writer.*action)(choice);
  context.wake_service();
  if (count == 0 && choice.id) {
    throw Refusal(404, fmt::format("job \"{}\" has no failed or retrying run of {}", choice.job, *choice.id));
  }
  log::write(log::Level::info, {choice.job},
             fmt::format("{} run{} {} from the console", count, count == 1 ? "" : "s", done));
  return json_response(Json::Object{{"runs", count}});
}

Response set_paused(const Context& context, const JobConfig& job, bool paused) {
  const bool did = context.writer.set_paused(context.writer.known_job(job).id, paused);
  context.wake_service();
  if (did)
    log::write(log::Level::info, {job.name},
               fmt::format("{} from the console", paused ? "paused" : "resumed"));
  return json_response(Json::Object{{"changed", did}});
}

}  // namespace

Response get_status(const Context& context, const Request& /*request*/) {
  Json::Array jobs;
  for (const auto& job : context.reports()) jobs.push_back(job_json(context, job));
  return json_response(Json::Object{
      {"version", std::string(version())}, {"time", format_time(now())}, {"jobs", Json(std::move(jobs))}});
}

Response get_runs(const Context& context, const Request& request) {
  const state::RunFilter filter{.job = request.parameter("job"),
                                .status = request.parameter("status"),
                                .id = checked_id(request.parameter("id")),
                                .limit = most_runs,
                                .agent_is_running = true};
  const std::vector<std::string> statuses{"queued", "running", "ok", "failed", "skipped"};
  if (filter.status && std::ranges::count(statuses, *filter.status) == 0)
    throw Refusal(400, "status must be " + quoted_list(statuses));
  std::vector<state::RunReport> runs = runs_for(context, filter);
  std::ranges::reverse(runs);
  std::ranges::stable_sort(runs, std::greater(), &state::RunReport::time);
  runs.resize(std::min(runs.size(), most_runs));
  return json_response(state::runs_json(runs));
}

// The row travels as text, since a browser would round its numbers.
Response get_row(const Context& context, const Request& request) {
  const auto id = checked_id(request.parameter("id"));
  if (!id) throw Refusal(400, "\"id\" is missing");
  const auto runs =
      runs_for(context, {.job = request.parameter("job"), .status = "failed", .id = id, .with_rows = true});
  if (runs.empty()) throw Refusal(404, fmt::format("{} has no failed run", *id));
  const std::string row = runs.front().row.value_or("");
  return json_response(
      Json::Object{{"row", row.substr(0, most_row_shown)}, {"cut", row.size() > most_row_shown}});
}

Response post_retry(const Context& context, const Request& request) {
  return change_runs(context, request, &state::Store::retry_runs, "queued again");
}

Response post_discard(const Context& context, const Request& request) {
  return change_runs(context, request, &state::Store::discard_runs, "discarded");
}

Response post_pause(const Context& context, const Request& request) {
  const auto job = context.job(required_text(request.read_object(), "job"));
  return set_paused(context, *job, true);
}

Response post_resume(const Context& context, const Request& request) {
  const auto job = context.job(required_text(request.read_object(), "job"));
  if (!job->enabled) {
    throw Refusal(409, fmt::format("job \"{}\" stays paused, since it has enabled = false", job->name),
                  "take that out of the configuration, and reload");
  }
  return set_paused(context, *job, false);
}

}  // namespace rowcall::http
