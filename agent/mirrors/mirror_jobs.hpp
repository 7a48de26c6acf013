#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/runtime/database_access.hpp"

namespace rowcall {

// One table that a job mirrors through one of its sinks.
struct MirroredTable {
  std::shared_ptr<const JobConfig> job;
  const SinkConfig* sink = nullptr;
  TableSpec table;
};

// The jobs of a configuration that have a mirror, whether or not this agent runs them. Thread-safe.
class MirrorJobs {
 public:
  using AccessTo = std::function<std::shared_ptr<DatabaseAccess>(const pg::Database&)>;

  MirrorJobs(const Config& config, const AccessTo& access_to);

  // `target` has its schema, and `is_visible` if its bare name finds it too. This asks only the databases of
  // jobs whose names and patterns could lead there. Throws pg::Failure.
  std::vector<MirroredTable> tables_mirrored_into(const pg::Database& destination,
                                                  const pg::QualifiedName& target, bool is_visible) const;
  const JobConfig& job(const std::string& name) const { return *jobs_.at(name); }
  DatabaseAccess& database_of(const JobConfig& job) const { return *databases_.at(job.database->name); }

  // A sink that this agent does not run has no waker, and finds its new work by itself a little later.
  void set_waker(std::int64_t sink_id, std::function<void()> wake);
  void wake(std::int64_t sink_id);

 private:
  std::map<std::string, std::shared_ptr<const JobConfig>> jobs_;
  std::map<std::string, std::shared_ptr<DatabaseAccess>> databases_;
  std::mutex mutex_;
  std::map<std::int64_t, std::function<void()>> wakers_;
};

}  // namespace rowcall
