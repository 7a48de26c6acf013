#include "agent/config/fifo_queues.hpp"

#include <fmt/core.h>

#include <cctype>

#include "core/text.hpp"
#include "sinks/aws/signer.hpp"

namespace rowcall {
namespace {

struct SqsQueue {
  std::string place;  // Equal for all URLs of one queue. Empty until a command has given the URL.

  bool may_be_fifo() const { return place.empty() || place.ends_with(".fifo"); }
};

SqsQueue queue_of(const Setting& sink, const Reading& first) {
  Problems reported_already;
  Reading reading{reported_already,  first.secrets_folder, {}, first.secrets, first.vars, true,
                  first.run_command, first.sources};
  const std::optional<Secret> url = Section(sink, "", reading).secret(*sink.find("queue_url"));
  if (!url) return {};
  std::string_view rest = url->reveal();
  take_until(rest, "/");
  take_until(rest, "/");
  std::string server(take_until(rest, "/"));
  for (char& c : server) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  // A region has several endpoints.
  const std::string region = aws::region_in(server.substr(0, server.find(':')));
  return {
      fmt::format("{}/{}", region.empty() ? server : region, rest.substr(0, rest.find_last_not_of('/') + 1))};
}

void check_queues_of(const JobConfig& job, const std::map<std::string, SqsQueue>& queues, Reading& reading) {
  constexpr const char* hint = "give each sink a queue, or a job, of its own";
  std::map<std::string, SqsQueue> earlier;
  for (const auto& sink : job.sinks) {
    const auto queue = queues.find(sink->name);
    if (queue == queues.end() || !queue->second.may_be_fifo()) continue;
    for (const auto& [name, other] : earlier) {
      Section section(job.written, fmt::format("job \"{}\"", job.name), reading);
      const std::string both = fmt::format(R"(sinks "{}" and "{}")", name, sink->name);
      if (other.place.empty() || queue->second.place.empty()) {
        if (reading.secrets != Secrets::required) continue;
        section.warn("sinks",
                     "if " + both + " send to one FIFO queue, it drops an event's second message as a repeat",
                     hint);
      } else if (other.place == queue->second.place) {
        section.error(
            "sinks", both + " send to one FIFO queue, which would drop an event's second message as a repeat",
            hint);
      }
    }
    earlier.insert(*queue);
  }
}

}  // namespace

void check_fifo_queues(const Config& config, const std::vector<Setting>& tables, Reading& reading) {
  std::map<std::string, SqsQueue> queues;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    if (config.sinks[index]->type == "sqs" && tables[index].find("queue_url") != nullptr)
      queues[tables[index].key] = queue_of(tables[index], reading);
  }
  for (const auto& job : config.jobs) check_queues_of(*job, queues, reading);
}

}  // namespace rowcall
