#include "agent/config/delivery.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "core/text.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

Stopwatch::duration parse_rate(const std::string& text) {
  using namespace std::chrono_literals;
  double count = 0;
  const std::string_view unit(
      std::from_chars(text.data(), text.data() + text.size(), count, std::chars_format::fixed).ptr,
      text.data() + text.size());
  if (unit.size() == text.size() || (unit != "/s" && unit != "/m" && unit != "/h"))
    throw Error(fmt::format("\"{}\" is not a rate", text), R"(write "5/s", "100/m" or "1000/h")");
  if (!(count >= 0.001 && count <= 1'000'000)) throw Error("the number must be from 0.001 to 1000000");
  const std::chrono::duration<double> period = unit == "/s" ? 1s : unit == "/m" ? 60s : 3600s;
  return std::chrono::ceil<Stopwatch::duration>(period / count);
}

void read_batch_wait(Section& section, SinkSettings& sink) {
  sink.batch_wait = section.duration("batch_wait", Duration(1));
  if (!sink.batch_wait || sink.type.empty()) return;
  if (sink.batch == 1) {
    section.error("batch_wait", "batch_wait has no effect without a batch", "add batch = 100, for example");
  } else if (sink.give_up_after && *sink.give_up_after <= *sink.batch_wait) {
    section.error("batch_wait", "batch_wait must be shorter than give_up_after",
                  "otherwise a run fails while it waits for its batch");
  }
}

const SinkConfig* sink_named(const Config& config, const std::string& name) {
  const auto found = std::ranges::find_if(config.sinks, [&](const auto& sink) { return sink->name == name; });
  return found != config.sinks.end() ? found->get() : nullptr;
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
  const SinkConfig* first = sink_named(config, sink.after);
  if (first == nullptr) {
    std::vector<std::string> known;
    known.reserve(config.sinks.size());
    for (const auto& each : config.sinks) known.push_back(each->name);
    section.error("after", fmt::format("there is no sink \"{}\"", sink.after),
                  did_you_mean(sink.after, known));
  } else if (const std::string cycle = cycle_of(config, sink); !cycle.empty()) {
    section.error("after", "after makes a cycle: " + cycle, "one of these has to go first, without after");
  } else if (const std::set<std::string_view> answering{"http", "shell", "sql", ""};
             sink.reads_answer && !answering.contains(first->type)) {
    section.error(
        "after", fmt::format("it reads $Answer, but the {} sink \"{}\" gives none", first->type, first->name),
        "only http, shell and sql sinks have an answer");
  }
}

}  // namespace

SinkConfig read_sink_keys(Section& section, const std::vector<pg::Database>& databases) {
  // The type refuses every key that nobody has asked for by then.
  for (const char* key : {"batch_wait", "after"}) section.get(key);
  std::optional<Stopwatch::duration> gap;
  if (const Setting* rate = section.get("rate"))
    gap = section.attempt(*rate, [&] { return parse_rate(rate->to_json().text()); });
  SinkConfig sink = parse_sink(section.table().key, section, databases, gap);
  read_batch_wait(section, sink);

  const std::optional<std::string> after = section.text("after");
  if (after && after->empty()) section.error("after", "after is empty", "name a sink of the same job");
  sink.after = after.value_or("");
  // JSONata has no other way to spell a variable, and an answer that nobody reads is not worth saving.
  const bool names_answer = section.table().to_json().dump().find("$Answer") != std::string::npos;
  sink.reads_answer = names_answer && !sink.after.empty();
  if (names_answer && !section.has("after"))
    section.warn("after", "$Answer has no value without after",
                 R"(name the sink that answers, as in after = "erp")");
  return sink;
}

void check_steps(const Config& config, const std::vector<Setting>& tables, bool all_read, Reading& reading) {
  if (!all_read) return;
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

}  // namespace rowcall
