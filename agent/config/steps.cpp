#include "agent/config/steps.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "sinks/registry.hpp"

namespace rowcall {
namespace {

const SinkConfig* sink_named(const Config& config, const std::string& name) {
  const auto found = config.sinks_by_name.find(name);
  return found != config.sinks_by_name.end() ? found->second.get() : nullptr;
}

// The way from the sink back to itself; empty if there is none.
std::string cycle_of(const Config& config, const SinkConfig& sink) {
  std::string way = fmt::format("\"{}\"", sink.name);
  const SinkConfig* step = &sink;
  for (std::size_t left = config.sinks.size(); left > 0 && !step->after.empty(); --left) {
    step = sink_named(config, step->after);
    if (step == nullptr) break;
    way += fmt::format(" after \"{}\"", step->name);
    if (step == &sink) return way;
  }
  return {};
}

void check_first_step(Section& section, const Config& config, const SinkConfig& sink) {
  const auto first = config.sink_for(section, "after", sink.after);
  if (!first) return;
  if (const std::string cycle = cycle_of(config, sink); !cycle.empty()) {
    section.error("after", "after makes a cycle: " + cycle, "one of these has to go first, without after");
  } else if (sink.reads_answer && first->sink && !sink_type_named(first->type).gives_answer) {
    section.error(
        "after", fmt::format("it reads $Answer, but the {} sink \"{}\" gives none", first->type, first->name),
        "only " + sink_types_with(&SinkType::gives_answer) + " sinks have an answer");
  }
}

}  // namespace

void check_steps(const Config& config, const std::vector<Setting>& tables, Reading& reading) {
  if (!reading.has_read_all_files) return;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    const SinkConfig& sink = *config.sinks[index];
    if (sink.after.empty()) continue;
    Section section(tables[index], fmt::format("sink \"{}\"", sink.name), reading);
    check_first_step(section, config, sink);
  }
  for (const auto& job : config.jobs) {
    for (const auto& sink : job->sinks) {
      if (sink->after.empty() || job->find_sink(sink->after) != nullptr ||
          sink_named(config, sink->after) == nullptr)
        continue;
      Section(job->written, fmt::format("job \"{}\"", job->name), reading)
          .error("sinks",
                 fmt::format(R"(sink "{}" runs after "{}", which this job lacks)", sink->name, sink->after),
                 fmt::format("add \"{}\" to its sinks", sink->after));
    }
  }
}

std::vector<const SinkConfig*> sinks_in_order_of_steps(const JobConfig& job) {
  std::vector<const SinkConfig*> sinks;
  for (const auto& sink : job.sinks) {
    if (sink->after.empty()) sinks.push_back(sink.get());
  }
  for (std::size_t index = 0; index < sinks.size(); ++index) {
    for (const auto& sink : job.sinks) {
      if (sink->after == sinks[index]->name) sinks.push_back(sink.get());
    }
  }
  return sinks;
}

std::vector<std::string> with_later_steps(const JobConfig& job, const std::string& sink) {
  std::vector<std::string> names{sink};
  for (const SinkConfig* other : sinks_in_order_of_steps(job)) {
    if (std::ranges::count(names, other->after) > 0) names.push_back(other->name);
  }
  return names;
}

}  // namespace rowcall
