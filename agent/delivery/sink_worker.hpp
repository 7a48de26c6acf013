#pragma once

#include <map>
#include <memory>

#include "agent/delivery/agent_host.hpp"
#include "agent/delivery/failure_log.hpp"
#include "agent/delivery/message_builder.hpp"
#include "agent/delivery/retry_policy.hpp"
#include "agent/delivery/run_queue.hpp"

namespace rowcall {

// Delivers one job's events to one sink: picks the runs that may go next, and keeps tries in flight.
// No try starts until the outcomes of all tries that have ended are saved, so a crash repeats only those in
// flight. If the store fails, the outcomes stay in memory until it works again.
class SinkWorker : public Work {
 public:
  // The sink and its store are the job's.
  SinkWorker(std::shared_ptr<RunningJob> job, const SinkConfig& sink,
             std::unique_ptr<state::SinkStore> store);

  Wake run() override;
  bool went_well() override;

 private:
  struct Try {
    RunQueue::List runs;
    std::vector<Message> messages;
    std::optional<Stopwatch::time_point> started;
  };

  Wake deliver();
  bool may_start(Moment now) const;
  bool plan_tries(Moment now);
  bool fill(Try& next_try, Time time);
  void start_tries();
  void collect();
  void record_outcomes(Try& ended, std::span<Outcome> outcomes);
  void record(RunQueue::List& from, RunQueue::List::iterator run, Outcome outcome, bool was_tried,
              Moment now);
  void abandon_tries();

  const std::shared_ptr<RunningJob> job_;
  const SinkConfig& sink_;
  const log::Subject subject_;
  const std::unique_ptr<state::SinkStore> store_;
  Sink::Traits traits_;
  AgentHost host_;
  MessageBuilder builder_;
  // Both are made at the first run, when the worker that went before has saved its last.
  std::optional<RunQueue> queue_;
  std::optional<RetryPolicy> policy_;

  std::unique_ptr<Channel> channel_;
  Stopwatch::time_point channel_used_;
  std::map<std::uint64_t, Try> tries_;  // By ticket.
  std::uint64_t last_ticket_ = 0;

  FailureLog failures_{subject_};
  log::LastingError outage_;
  log::LastingError store_error_;
  bool lacks_room_ = false;
  bool has_held_runs_back_ = false;
  bool last_run_worked_ = false;
};

}  // namespace rowcall
