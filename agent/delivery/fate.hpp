#pragma once

#include <cstdint>
#include <optional>
#include <random>

#include "agent/delivery/run_queue.hpp"
#include "core/log.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// The one place that turns outcomes into retries, failures and back-off, and says so in the log.
class Fate {
 public:
  // All three outlive it.
  Fate(log::Subject subject, const SinkConfig& sink, RunQueue& queue);

  // Takes the run out of its list, unless the sink was unreachable.
  void settle(RunQueue::List& from, RunQueue::List::iterator run, Outcome outcome, bool for_good, Time time);
  // The sink has answered, whatever it said.
  void note_reachable();

  // No try starts before this.
  std::optional<Time> resume_at() const { return resume_at_; }
  bool in_outage() const { return pause_ > Duration(0); }
  bool is_last_try(const state::Run& run) const { return run.tries >= std::ssize(sink_.retry); }

  std::int64_t failed_tries() const { return failed_tries_; }
  std::int64_t failed_runs() const { return failed_runs_; }
  // Says how many failures were too many to log one by one.
  void summarise();

 private:
  void back_off(const Outcome& outcome, Time time);
  Duration jittered(Duration wait);
  void log_failure(const state::Run& run, Time time);

  log::Subject subject_;
  const SinkConfig& sink_;
  RunQueue& queue_;
  std::minstd_rand random_{std::random_device()()};

  Duration pause_{0};
  std::optional<Time> resume_at_;
  log::LastingError outage_;

  std::int64_t failed_tries_ = 0;
  std::int64_t failed_runs_ = 0;
  Stopwatch::time_point window_began_;
  std::int64_t failures_in_window_ = 0;
};

}  // namespace rowcall
