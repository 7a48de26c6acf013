#include "agent/commands/state_options.hpp"

#include <fmt/core.h>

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
  std::vector<std::string> known;
  if (const auto configured = config.find_job(job)) {
    if (configured->find_sink(sink) != nullptr) return;
    for (const auto& each : configured->sinks) known.push_back(each->name);
  }
  throw ExitError(Exit::usage, fmt::format("job \"{}\" has no sink \"{}\"", job, sink),
                  known.empty() ? "" : "it has " + quoted_list(known, "and"));
}

}  // namespace rowcall
