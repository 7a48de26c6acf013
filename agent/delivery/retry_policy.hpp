#pragma once

#include <optional>
#include <random>

#include "agent/runtime/moment.hpp"
#include "agent/state/sink_store.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

// The one place that turns outcomes into retries, failures and pauses. It is pure: the caller gives the time.
// A failed try costs its own run a try and holds up no other; an unreachable sink costs no run a try and
// pauses them all.
class RetryPolicy {
 public:
  // The settings outlive it. `not_before` is what the receiver asked of an earlier agent.
  RetryPolicy(const SinkSettings& sink, std::optional<Time> not_before, Moment now, unsigned seed);

  // Makes the run failed, or due again. A run that could not even be tried is charged no try.
  void count_failure(state::Run& run, bool for_good, bool was_tried, Time time);
  // The receiver has asked for this pause before the run's next try.
  static void put_off(state::Run& run, Duration retry_after, Time time);
  bool is_last_try(const state::Run& run) const { return run.tries >= std::ssize(sink_.retry); }

  // The sink was unreachable. False during a pause, since tries that were in flight together count as one.
  bool back_off(std::optional<Duration> retry_after, Moment now);
  // The sink has answered. False during a pause: an answer to a try from before the outage proves nothing.
  bool end_outage(Moment now);
  // A try that began during the pause has got through.
  void end_pause() { resume_at_.reset(); }

  bool in_outage() const { return pause_ > Duration(0); }
  // The end of the pause, if there is one now. No try starts before it.
  std::optional<Moment> paused_until(Moment now) const;
  std::optional<Time> not_before() const { return asked_ ? std::optional(asked_->wall) : std::nullopt; }

 private:
  const SinkSettings& sink_;
  std::minstd_rand random_;
  Duration pause_{0};
  std::optional<Moment> resume_at_;
  std::optional<Moment> asked_;  // By the receiver.
};

}  // namespace rowcall
