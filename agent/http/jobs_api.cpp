#include <algorithm>
#include <cctype>
#include <span>
#include <utility>

#include "agent/health/diagnosis.hpp"
#include "agent/http/context.hpp"
#include "core/settings/units.hpp"
#include "core/version.hpp"

namespace rowcall::http {
namespace {

constexpr std::size_t most_jobs = 1'000'000'000;

std::string rhythm_of(const state::HealthSettings& job) {
  if (job.schedule) return "on " + job.schedule->text();
  return job.has_tables ? "every " + format_duration(job.interval) : "by webhook";
}

Json job_json(const Context& context, const state::JobReport& job) {
  Json::Object members = job.to_json().members();
  members.emplace_back("history", context.monitor.samples_of(job.name));
  if (job.state == state::JobState::removed) return members;
  members.emplace_back("disabled", job.standing.listing == state::Listing::disabled);
  members.emplace_back("retrying", std::ranges::any_of(job.sinks, [](const state::SinkReport& sink) {
                         return !sink.retrying_run_error.empty();
                       }));
  members.emplace_back("rhythm", rhythm_of(job.standing.settings));
  members.emplace_back("stale", job.state != state::JobState::stopped && health::is_stale(job, now()));
  const auto config = context.config->find_job(job.name);
  if (!config) return members;
  Json::Array rule_sinks;
  for (const auto& sink : config->sinks) {
    if (context.access == Access::full && sink->has_rules_table()) rule_sinks.emplace_back(sink->name);
  }
  members.emplace_back("rule_sinks", std::move(rule_sinks));
  return members;
}

// The read-only token sees no rules, and no words from outside.
void withhold_details(state::JobReport& job) {
  job.health.error_in_full = {};
  for (state::SinkReport& sink : job.sinks) {
    if (!sink.broken_rules.empty()) sink.broken_rules = {"rule"};
  }
}

std::vector<state::JobReport> visible_jobs(const Context& context) {
  std::vector<state::JobReport> jobs = context.reports();
  if (context.access == Access::full) return jobs;
  for (state::JobReport& job : jobs) withhold_details(job);
  return health::diagnosed(std::move(jobs), now());
}

bool job_mentions(const state::JobReport& job, const std::string& text) {
  const auto are_alike = [](unsigned char left, unsigned char right) {
    return std::tolower(left) == std::tolower(right);
  };
  const auto is_named = [&](const auto& part) {
    return !text.empty() && std::search(part.name.begin(), part.name.end(), text.begin(), text.end(),
                                        are_alike) != part.name.end();
  };
  return is_named(job) || std::ranges::any_of(job.tables, is_named) ||
         std::ranges::any_of(job.sinks, is_named);
}

// The pairs of a job and a sink whose runs nothing would send.
Json removed_sinks(const std::vector<state::JobReport>& jobs) {
  Json::Array pairs;
  for (const state::JobReport& job : jobs) {
    for (const state::SinkReport& sink : job.sinks) {
      if (job.state == state::JobState::removed || sink.state == "removed")
        pairs.emplace_back(Json::Array{job.name, sink.name});
    }
  }
  return pairs;
}

Json::Object jobs_answer(const Context& context, std::span<const state::JobReport> jobs) {
  Json::Array list;
  for (const state::JobReport& job : jobs) list.push_back(job_json(context, job));
  return {{"version", std::string(version())}, {"time", format_time(now())}, {"jobs", Json(std::move(list))}};
}

}  // namespace

Response get_status(const Context& context, const Request& /*request*/) {
  const std::vector<state::JobReport> jobs = visible_jobs(context);
  Json::Object answer = jobs_answer(context, jobs);
  answer.emplace_back("agents", state::agents_json(context.reader.agents(), jobs));
  return json_response(std::move(answer));
}

Response get_jobs(const Context& context, const Request& request) {
  const auto name = request.parameter("job");
  const auto search = request.parameter("search");
  const auto show = request.choice("show", {"unwell", "paused"});
  const std::size_t offset = request.number("offset", 0, most_jobs).value_or(0);
  const std::size_t limit = request.number("limit", 0, most_jobs).value_or(most_jobs);

  std::vector<state::JobReport> jobs = visible_jobs(context);
  Json::Array names;
  for (const state::JobReport& job : jobs) names.emplace_back(job.name);
  const std::int64_t unwell = std::ranges::count(jobs, false, &state::JobReport::is_healthy);
  const Json removed = removed_sinks(jobs);
  const Json agents = state::agents_json(context.reader.agents(), jobs);
  std::erase_if(jobs, [&](const state::JobReport& job) {
    return (name && job.name != name) || (search && !job_mentions(job, *search)) ||
           (show == "unwell" && job.is_healthy()) ||
           (show == "paused" && job.state != state::JobState::paused);
  });
  std::ranges::stable_sort(jobs, {}, &state::JobReport::is_healthy);

  const auto rest = std::span(jobs).subspan(std::min(offset, jobs.size()));
  Json::Object answer = jobs_answer(context, rest.first(std::min(limit, rest.size())));
  answer.emplace_back("matched", static_cast<std::int64_t>(jobs.size()));
  answer.emplace_back("unwell", unwell);
  answer.emplace_back("removed_sinks", removed);
  answer.emplace_back("agents", agents);
  answer.emplace_back("names", std::move(names));
  const std::optional<Time> since = context.reader.reports().history().since;
  answer.emplace_back("history_since", since ? Json(format_time(*since)) : Json());
  answer.emplace_back("read_only", context.access != Access::full);
  return json_response(std::move(answer));
}

}  // namespace rowcall::http
