#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "agent/config/config.hpp"
#include "agent/runtime/database_access.hpp"
#include "agent/state/sink_store.hpp"

namespace rowcall {

// Sets the event's `related`, or gives the outcome of a run that cannot have it.
std::optional<Outcome> read_related_of(Event& event, const JobConfig& job, DatabaseAccess& database);

// Reads $Related for a run whose event went to the log without it: a query failed for its values, or the job
// had no `related` then. So `retry` works once the cause is cured. What one sink has read is kept for the
// job's other sinks, within a bounded size. Thread-safe.
class LateRelated {
 public:
  // Gives the outcome of a run that cannot have it.
  std::optional<Outcome> complete(state::Run& run, const JobConfig& job, DatabaseAccess& database);

 private:
  struct Kept {
    std::string json;
    std::size_t sinks_left = 0;
  };

  std::mutex mutex_;
  std::map<std::int64_t, Kept> kept_;  // By the event's number.
  std::size_t bytes_ = 0;
};

}  // namespace rowcall
