#include "agent/config/fifo_queues.hpp"

#include <fmt/core.h>

#include <cctype>

#include "core/text.hpp"
#include "sinks/aws/signer.hpp"

namespace rowcall {
namespace {

// Equal for all URLs of one queue. Empty until a command has given the URL.
std::string queue_of(const Setting& sink, const Reading& first) {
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
  return fmt::format("{}/{}", region.empty() ? server : region,
                     rest.substr(0, rest.find_last_not_of('/') + 1));
}

void check_queues_of(const JobConfig& job, const std::map<std::string, std::string>& queues,
                     Reading& reading) {
  std::map<std::string, std::string> first_sinks;
  for (const auto& sink : job.sinks) {
    const auto queue = queues.find(sink->name);
    if (queue == queues.end() || !queue->second.ends_with(".fifo")) continue;
    const auto [first, is_first] = first_sinks.emplace(queue->second, sink->name);
    if (is_first) continue;
    Section(job.written, fmt::format("job \"{}\"", job.name), reading)
        .error(
            "sinks",
            fmt::format(R"(sinks "{}" and "{}" send to one FIFO queue, which would drop an event's second )"
                        "message as a repeat",
                        first->second, sink->name),
            "give each sink a queue, or a job, of its own");
  }
}

}  // namespace

void check_fifo_queues(const Config& config, const std::vector<Setting>& tables, Reading& reading) {
  std::map<std::string, std::string> queues;
  for (std::size_t index = 0; index < tables.size(); ++index) {
    if (config.sinks[index]->type == "sqs" && tables[index].find("queue_url") != nullptr)
      queues[tables[index].key] = queue_of(tables[index], reading);
  }
  for (const auto& job : config.jobs) check_queues_of(*job, queues, reading);
}

}  // namespace rowcall
