#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/loops/guarded_tables.hpp"
#include "agent/runtime/database_access.hpp"
#include "agent/runtime/strand.hpp"
#include "agent/state/file.hpp"
#include "agent/state/jobs.hpp"

namespace rowcall {

// What a job's polls, timers and deliveries share, for as long as its configuration stands.
struct RunningJob {
  state::File& state;
  std::shared_ptr<const JobConfig> config;
  state::JobIds ids;
  std::shared_ptr<DatabaseAccess> database;  // Null for a job with none.
  bool once = false;
  std::shared_ptr<loops::GuardedTables> guarded_tables;  // Null if no job can meet a write of the agent's.

  std::vector<std::weak_ptr<Strand>> lanes;
  std::weak_ptr<Strand> timers;
  // Sinks see the log only this far, which is synced.
  std::atomic<std::int64_t> log_end = 0;

  // After a commit that may have added events or timers.
  void publish();
  void publish_log();
  log::Subject subject() const { return {config->name}; }
};

}  // namespace rowcall
