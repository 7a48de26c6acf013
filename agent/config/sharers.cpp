#include "agent/config/sharers.hpp"

#include <algorithm>

namespace rowcall {
namespace {

// By the name of a table without its schema. That of a pattern is empty, and may stand for any.
using JobsByTable = std::map<std::string, std::set<std::string>>;

std::string bare_name(const TableSpec& table) {
  return table.pattern ? "" : table.name.name.name();
}

void add_jobs_of(const std::string& table, const JobsByTable& jobs, std::set<std::string>& found) {
  const auto add = [&](const auto& entry) { found.insert(entry.second.begin(), entry.second.end()); };
  if (table.empty()) std::ranges::for_each(jobs, add);
  for (const std::string& name : {table, std::string()}) {
    if (const auto entry = jobs.find(name); entry != jobs.end()) add(*entry);
  }
}

}  // namespace

// Jobs that watch the same kind would each find one change, and so overtake each other for nothing.
void find_sharers(std::span<const std::shared_ptr<JobConfig>> jobs) {
  using SinkAndDatabase = std::pair<std::string, std::string>;
  std::map<SinkAndDatabase, std::map<std::set<EventKind>, JobsByTable>> users;
  for (const auto& job : jobs) {
    if (!job->database) continue;
    for (const auto& sink : job->sinks) {
      for (const TableSpec& table : job->tables)
        users[{sink->name, job->database->name}][job->events][bare_name(table)].insert(job->name);
    }
  }
  for (const auto& job : jobs) {
    if (!job->database) continue;
    for (const auto& sink : job->sinks) {
      if (!sink->latest && std::ranges::none_of(job->tables, &TableSpec::follows_rows)) continue;
      std::set<std::string> found;
      for (const auto& [events, others] : users[{sink->name, job->database->name}]) {
        if (std::ranges::any_of(events, [&](EventKind kind) { return job->events.contains(kind); })) continue;
        for (const TableSpec& table : job->tables) add_jobs_of(bare_name(table), others, found);
      }
      for (const std::string& other : found) {
        job->sharers[sink->name].push_back(other);
        job->edition += std::hash<std::string>()(sink->name + ' ' + other);
      }
    }
  }
}

}  // namespace rowcall
