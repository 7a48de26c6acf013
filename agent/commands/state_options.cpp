#include "agent/commands/state_options.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/text.hpp"

namespace rowcall {

std::optional<std::string> event_id_option(const Arguments& arguments) {
  auto id = arguments.value("id");
  if (id && !EventId::parse(*id)) {
    throw ExitError(Exit::usage, fmt::format("\"{}\" is no event id", *id), "`rowcall runs` shows the ids");
  }
  return id;
}

void require_job(const Config& config, state::Store& store, const std::string& job) {
  if (!store.find_job(job)) job_named(config, job);
}

void require_sink(const Config& config, state::Store& store, const std::string& job,
                  const std::string& sink) {
  if (const auto row = store.find_job(job); row && row->sinks.contains(sink)) return;
  const auto configured = config.find_job(job);
  if (!configured) throw ExitError(Exit::usage, fmt::format(R"(job "{}" has no sink "{}")", job, sink));
  sink_named(*configured, sink);
}

const SinkConfig& sink_named(const JobConfig& job, const std::string& name) {
  if (const SinkConfig* sink = job.find_sink(name)) return *sink;
  std::vector<std::string> known;
  known.reserve(job.sinks.size());
  for (const auto& each : job.sinks) known.push_back(each->name);
  throw ExitError(Exit::usage, fmt::format(R"(job "{}" has no sink "{}")", job.name, name),
                  known.empty() ? "" : "it has " + quoted_list(known, "and"));
}

bool is_disabled(const Config& config, state::Store& store, const std::string& job) {
  const auto reports = store.reports().jobs(config);
  return std::ranges::find(reports, job, &state::JobReport::name)->standing.listing !=
         state::Listing::enabled;
}

std::optional<std::string> what_runs_await(const Config& config, state::Store& store, const JobConfig& job,
                                           const state::SavedJob& saved) {
  if (saved.paused || (!job.enabled && is_disabled(config, store, job.name)))
    return "until the job is no longer paused";
  return store.is_in_use() ? std::nullopt : std::optional<std::string>("for the next `rowcall run`");
}

}  // namespace rowcall
