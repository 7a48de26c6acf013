#pragma once

#include <cstdint>

#include "agent/state/sink_store.hpp"
#include "core/log.hpp"

namespace rowcall {

// Counts the failed tries of one sink, and logs them without flooding the log.
class FailureLog {
 public:
  explicit FailureLog(log::Subject subject) : subject_(subject) {}

  void add(const state::Run& run, Time time);
  // Says how many failures were too many to log one by one.
  void summarise();

  bool has_failed_tries() const { return has_failed_tries_; }
  bool has_failed_runs() const { return has_failed_runs_; }

 private:
  log::Subject subject_;
  bool has_failed_tries_ = false;
  bool has_failed_runs_ = false;
  Stopwatch::time_point window_began_;
  std::int64_t failures_in_window_ = 0;
};

}  // namespace rowcall
