#include "agent/mirrors/mirror_jobs.hpp"

#include <algorithm>

#include "cursor/catalog/present_tables.hpp"

namespace rowcall {

MirrorJobs::MirrorJobs(const Config& config, const AccessTo& access_to) {
  for (const auto& job : config.jobs) {
    if (job->tables.empty() || std::ranges::none_of(job->sinks, &SinkConfig::is_mirror)) continue;
    jobs_[job->name] = job;
    if (auto& access = databases_[job->database->name]; !access) access = access_to(*job->database);
  }
}

std::vector<MirroredTable> MirrorJobs::tables_mirrored_into(const pg::Database& destination,
                                                            const pg::QualifiedName& target,
                                                            bool is_visible) const {
  std::vector<MirroredTable> found;
  for (const auto& [name, job] : jobs_) {
    for (const auto& sink : job->sinks) {
      const auto leads_there = [&](const pg::QualifiedName& table) {
        const pg::QualifiedName mirror = sink->sink->mirror_of(table).value();
        return mirror.name == target.name && (mirror.schema ? mirror.schema == target.schema : is_visible);
      };
      const auto may_lead_there = [&](const TableSpec& entry) {
        return leads_there(entry.pattern ? target : entry.name);
      };
      if (!sink->is_mirror() ||
          !sink->sink->writes_to()->connection.has_same_target(destination.connection) ||
          std::ranges::none_of(job->tables, may_lead_there))
        continue;
      for (TableSpec& table : present_tables(*DatabaseAccess::Loan(database_of(*job), name), job->tables)) {
        if (leads_there(table.name)) found.push_back({job, sink.get(), std::move(table)});
      }
    }
  }
  return found;
}

void MirrorJobs::set_waker(std::int64_t sink_id, std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  wakers_[sink_id] = std::move(wake);
}

void MirrorJobs::wake(std::int64_t sink_id) {
  std::unique_lock lock(mutex_);
  const std::function<void()> waker = wakers_[sink_id];
  lock.unlock();
  if (waker) waker();
}

}  // namespace rowcall
