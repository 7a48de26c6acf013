#pragma once

#include "agent/delivery/failure_log.hpp"
#include "agent/delivery/prober.hpp"
#include "agent/delivery/retry_policy.hpp"
#include "agent/delivery/run_queue.hpp"
#include "agent/delivery/splitter.hpp"
#include "agent/delivery/waiting_tables.hpp"
#include "agent/pipeline/running_job.hpp"

namespace rowcall {

// The runs that go to the sink together, and a message for each.
struct Try {
  RunQueue::List runs;
  std::vector<Message> messages;
  std::size_t bytes = 0;
  Prober::Try kind = Prober::Try::in_order;
  std::optional<Stopwatch::time_point> started;
};

// Turns outcomes into finished, retrying and failed runs in the queue, and into what is known of the
// receiver. It leaves the store alone.
class OutcomeRecorder {
 public:
  // All three outlive it.
  OutcomeRecorder(const RunningJob& job, const SinkConfig& sink, RunQueue& queue, bool wants_answer);

  // The runs that get no outcome of their own go back to the queue.
  void record_try(Try& ended, std::span<Outcome> outcomes, Moment now);
  // Turns the outage of one table into `put_off`, if the job has others that can go on.
  void narrow(Outcome& outcome) const;
  // Takes the run out of its list, unless the sink was unreachable.
  void record(RunQueue::List& from, RunQueue::List::iterator run, Outcome&& outcome, bool was_tried,
              Moment now);

  const RetryPolicy& policy() const { return policy_; }
  bool has_waiting_tables() const { return !waiting_tables_.empty(); }
  Prober& prober() { return prober_; }
  Splitter& splitter() { return splitter_; }
  FailureLog& failures() { return failures_; }

 private:
  void judge_refusals(Try& ended, std::span<Outcome> outcomes, Moment now);
  void note_reachable(const Try& ended, std::span<const Outcome> outcomes, Moment now);
  void end_outage(Moment now);
  void set_aside(RunQueue::List& from, RunQueue::List::iterator run, const Reason& why, Time time);
  void end_wait_of_table(const state::Run& run, bool was_delivered);
  void split_batch(const Try& ended, std::span<Outcome> outcomes);

  const SinkConfig& sink_;
  const log::Subject subject_;
  RunQueue& queue_;
  const bool wants_answer_;
  const bool puts_tables_off_;
  RetryPolicy policy_;
  Prober prober_;
  Splitter splitter_;
  FailureLog failures_{subject_};
  WaitingTables waiting_tables_;
  log::LastingError outage_;
  log::LastingError table_outage_;
};

}  // namespace rowcall
