#include "agent/delivery/fate.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/settings/units.hpp"

namespace rowcall {
namespace {

constexpr Duration first_pause{250};
constexpr Duration longest_pause = std::chrono::minutes(1);
constexpr Duration longest_retry_after = std::chrono::days(1);

constexpr Duration log_window = std::chrono::minutes(1);
constexpr std::int64_t failures_logged_per_window = 20;

}  // namespace

Fate::Fate(log::Subject subject, const SinkConfig& sink, RunQueue& queue)
    : subject_(subject), sink_(sink), queue_(queue), resume_at_(queue.place().not_before) {}

void Fate::settle(RunQueue::List& from, RunQueue::List::iterator run, Outcome outcome, bool for_good,
                  Time time) {
  using enum Outcome::Kind;
  if (outcome.kind == unreachable) return back_off(outcome, time);
  run->error = std::move(outcome.reason);
  if (outcome.kind != failed) {
    if (outcome.kind == delivered) ++run->tries;
    return queue_.finish(from, run, outcome.kind == skipped, time);
  }

  run->failed = for_good || outcome.for_good || is_last_try(*run);
  run->due = run->failed ? std::nullopt : std::optional(time + jittered(sink_.retry[run->tries]));
  if (!for_good) ++run->tries;
  ++failed_tries_;
  if (run->failed) ++failed_runs_;
  log_failure(*run, time);
  queue_.keep(from, run);
}

// Runs that failed together stay together, so that they can be tried as a batch again.
Duration Fate::jittered(Duration wait) {
  if (sink_.batch > 1) return wait;
  return wait + Duration(std::uniform_int_distribution<Duration::rep>(0, wait.count() / 10)(random_));
}

void Fate::back_off(const Outcome& outcome, Time time) {
  // Tries that were in flight together count as one.
  if (!resume_at_ || *resume_at_ <= time) {
    pause_ = std::clamp(2 * pause_, first_pause, longest_pause);
    resume_at_ = time + pause_;
    outage_.failed(subject_, "unreachable: " + outcome.reason,
                   "its runs wait, and go on in order once it is back");
  }
  if (outcome.retry_after) {
    const Time asked = time + std::clamp(*outcome.retry_after, first_pause, longest_retry_after);
    queue_.place().not_before = resume_at_ = std::max(asked, queue_.place().not_before.value_or(asked));
  }
  queue_.place().outage = redact(outcome.reason);
}

void Fate::note_reachable() {
  // An answer to a try that began before the outage proves nothing.
  if (resume_at_ && *resume_at_ > now()) return;
  pause_ = Duration(0);
  resume_at_.reset();
  queue_.place().outage.clear();
  queue_.place().not_before.reset();
  outage_.ended(subject_, "reachable again");
}

void Fate::log_failure(const state::Run& run, Time time) {
  if (since(window_began_) > log_window) {
    summarise();
    window_began_ = Stopwatch::now();
    failures_in_window_ = 0;
  }
  if (++failures_in_window_ > failures_logged_per_window) return;
  if (run.failed) {
    log::write(log::Level::error, subject_, fmt::format("{} failed: {}", run.event.id.text(), run.error),
               fmt::format("mend the cause, then `rowcall retry {}`", subject_.job));
  } else {
    log::write(log::Level::warn, subject_,
               fmt::format("try {} of {} failed, and the next is in {}: {}", run.tries, run.event.id.text(),
                           format_duration(*run.due - time), run.error));
  }
}

void Fate::summarise() {
  if (failures_in_window_ <= failures_logged_per_window) return;
  log::write(log::Level::error, subject_,
             fmt::format("{} more tries failed", failures_in_window_ - failures_logged_per_window),
             fmt::format("`rowcall runs --job {}` lists them", subject_.job));
  failures_in_window_ = failures_logged_per_window;
}

}  // namespace rowcall
