#pragma once

#include <map>
#include <memory>

#include "agent/delivery/agent_host.hpp"
#include "agent/delivery/failure_log.hpp"
#include "agent/delivery/message_builder.hpp"
#include "agent/delivery/pacer.hpp"
#include "agent/delivery/prober.hpp"
#include "agent/delivery/retry_policy.hpp"
#include "agent/delivery/run_queue.hpp"
#include "agent/delivery/splitter.hpp"

namespace rowcall {

// What ties a sink's worker to others.
struct SinkPeers {
  std::shared_ptr<Pacer> pacer;      // Null without a `rate`.
  std::function<void()> wake_steps;  // Wakes the sinks that may be waiting for this one. May be empty.
};

// Delivers one job's events to one sink: picks the runs that may go next, and keeps tries in flight.
// No try starts until the outcomes of all tries that have ended are saved, so a crash repeats only those in
// flight. If the store fails, the outcomes stay in memory until it works again.
class SinkWorker : public Work {
 public:
  // The sink and its store are the job's.
  SinkWorker(std::shared_ptr<RunningJob> job, const SinkConfig& sink, std::unique_ptr<state::SinkStore> store,
             SinkPeers peers);
  ~SinkWorker() override { leave_line(); }

  Wake run() override;
  bool went_well() override;

 private:
  struct Try {
    RunQueue::List runs;
    std::vector<Message> messages;
    std::size_t bytes = 0;
    Prober::Try kind = Prober::Try::in_order;
    std::optional<Stopwatch::time_point> started;
  };
  // What becomes of a run that is offered to a try.
  enum class Offered {
    joined,
    joined_as_last,
    moved_on,  // It is finished or kept, without a try.
    passed_over,
    ends_try,  // It has to wait, and so have all later ones.
  };

  // sink_worker.cpp
  Wake deliver();
  bool save(Time time, bool everything);
  bool sleep_for_rate();
  Wake next_wake(Moment now) const;
  void start_tries();
  void abandon_tries();
  void leave_line() const;
  bool watches_changes() const;
  void expect_overtaking(state::Run& run) const;

  // plan_tries.cpp
  bool plan_tries(Moment now);
  bool may_start(Moment now) const;
  bool fill(Try& next_try, Time time);
  bool fill_probe(Try& next_try, Time time);
  Offered offer(Try& next_try, RunQueue::List::iterator run, Time time);
  std::optional<Time> batch_wait_end(const state::Run& oldest, Time time) const;
  bool is_admitted();
  void withdraw(Try& planned);

  // record_outcomes.cpp
  void collect();
  void record_outcomes(Try& ended, std::span<Outcome> outcomes);
  void judge_refusals(Try& ended, std::span<Outcome> outcomes, Moment now);
  void note_reachable(const Try& ended, std::span<const Outcome> outcomes, Moment now);
  void end_outage(Moment now);
  void split_rejected(const Try& ended, std::span<Outcome> outcomes);
  void record(RunQueue::List& from, RunQueue::List::iterator run, Outcome outcome, bool was_tried,
              Moment now);

  const std::shared_ptr<RunningJob> job_;
  const SinkConfig& sink_;
  const log::Subject subject_;
  const std::unique_ptr<state::SinkStore> store_;
  const SinkPeers peers_;
  const bool wants_answer_;
  Sink::Traits traits_;
  AgentHost host_;
  MessageBuilder builder_;
  Splitter splitter_;
  // These are made at the first run, when the worker that went before has saved its last.
  std::optional<RunQueue> queue_;
  std::optional<RetryPolicy> policy_;
  std::optional<Prober> prober_;

  std::unique_ptr<Channel> channel_;
  Stopwatch::time_point channel_used_;
  std::map<std::uint64_t, Try> tries_;  // By ticket.
  std::uint64_t last_ticket_ = 0;

  // What keeps the next try back, as last found.
  std::optional<Moment> rate_until_;
  std::optional<Time> batch_until_;
  bool lacks_room_ = false;

  FailureLog failures_{subject_};
  log::LastingError outage_;
  log::LastingError store_error_;
  bool has_held_runs_back_ = false;
  bool last_run_worked_ = false;
};

}  // namespace rowcall
