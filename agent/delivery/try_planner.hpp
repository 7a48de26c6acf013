#pragma once

#include <map>

#include "agent/delivery/message_builder.hpp"
#include "agent/delivery/outcome_recorder.hpp"
#include "agent/delivery/pacer.hpp"

namespace rowcall {

// Puts the runs that may go next into tries, as far as order, `batch`, `rate` and the receiver's state allow.
class TryPlanner {
 public:
  using Tries = std::map<std::uint64_t, Try>;  // By ticket.
  // What keeps the next try back, as last found.
  struct Waits {
    std::optional<Moment> rate_until;
    std::optional<Time> batch_until;
    bool lacks_room = false;
  };

  // All outlive it. There is no `pacer` without a `rate`. Nothing is planned once the `worker` is stopping.
  TryPlanner(const Work& worker, const RunningJob& job, const SinkConfig& sink, Pacer* pacer,
             MessageBuilder& builder, RunQueue& queue, OutcomeRecorder& recorder);

  // Adds to the tries in flight. True if any run has moved on.
  bool plan(Tries& tries, Moment now);
  // Puts back the runs of a try that has not started.
  void withdraw(Try& planned);

  const Waits& waits() const { return waits_; }
  bool has_held_runs_back() const { return has_held_runs_back_; }

 private:
  // What becomes of a run that is offered to a try.
  enum class Offered {
    joined,
    joined_as_last,
    moved_on,  // It is finished or kept, without a try.
    passed_over,
    ends_try,  // It has to wait, and so have all later ones.
  };

  std::optional<Prober::Try> next_kind(const Tries& tries, Moment now);
  void load_all(Time time);
  bool fill(Try& next_try, Time time);
  bool is_backfill_in_the_way(Time time);
  bool fill_with_live_runs(Try& next_try, Time time);
  bool fill_probe(Try& next_try, Time time);
  Offered offer(Try& next_try, RunQueue::List::iterator run, Time time);
  std::optional<Time> batch_wait_end(const state::Run& oldest, Time time) const;
  bool is_admitted();

  const Work& worker_;
  const RunningJob& job_;
  const SinkConfig& sink_;
  Pacer* const pacer_;
  MessageBuilder& builder_;
  RunQueue& queue_;
  OutcomeRecorder& recorder_;
  const RetryPolicy& policy_ = recorder_.policy();
  Prober& prober_ = recorder_.prober();
  Splitter& splitter_ = recorder_.splitter();
  std::size_t events_per_try_;
  std::uint64_t last_ticket_ = 0;
  Waits waits_;
  bool has_held_runs_back_ = false;
};

}  // namespace rowcall
