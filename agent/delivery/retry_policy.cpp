#include "agent/delivery/retry_policy.hpp"

#include <algorithm>

namespace rowcall {
namespace {

constexpr Duration first_pause{250};
constexpr Duration longest_pause = std::chrono::minutes(1);
constexpr Duration longest_retry_after = std::chrono::days(1);

}  // namespace

RetryPolicy::RetryPolicy(const SinkSettings& sink, std::optional<Time> not_before, Moment now, unsigned seed)
    : sink_(sink), random_(seed) {
  if (not_before) resume_at_ = asked_ = now + std::min(*not_before - now.wall, longest_retry_after);
}

void RetryPolicy::count_failure(state::Run& run, bool for_good, bool was_tried, Time time) {
  run.failed = for_good || is_last_try(run);
  run.due.reset();
  if (!run.failed) {
    const Duration wait = sink_.retry[run.tries];
    // Runs that failed in one batch get no jitter, so that they can be tried as a batch again.
    const Duration::rep most_jitter = sink_.batch > 1 ? 0 : wait.count() / 10;
    run.due = time + wait + Duration(std::uniform_int_distribution<Duration::rep>(0, most_jitter)(random_));
  }
  if (was_tried) ++run.tries;
}

void RetryPolicy::put_off(state::Run& run, Duration retry_after, Time time) {
  if (run.due) run.due = std::max(*run.due, time + std::min(retry_after, longest_retry_after));
}

bool RetryPolicy::back_off(std::optional<Duration> retry_after, Moment now) {
  const bool is_new = !paused_until(now);
  if (is_new) {
    pause_ = std::clamp(2 * pause_, first_pause, longest_pause);
    resume_at_ = now + pause_;
    asked_.reset();
  }
  if (retry_after) {
    const Moment asked = now + std::clamp(*retry_after, first_pause, longest_retry_after);
    if (!asked_ || asked.steady > asked_->steady) asked_ = asked;
    resume_at_ = asked_;
  }
  return is_new;
}

bool RetryPolicy::end_outage(Moment now) {
  if (paused_until(now)) return false;
  pause_ = Duration(0);
  resume_at_ = asked_ = std::nullopt;
  return true;
}

std::optional<Moment> RetryPolicy::paused_until(Moment now) const {
  return resume_at_ && !now.has_reached(*resume_at_) ? resume_at_ : std::nullopt;
}

}  // namespace rowcall
