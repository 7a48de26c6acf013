#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>
#include <utility>

#include "agent/state/health.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "cursor/source.hpp"

namespace rowcall {

// How far a poll that is under way has come.
struct PollProgress {
  Stopwatch::time_point began;
  std::int64_t rows = 0;
  std::string cursor;
  std::string top;

  void add(const Batch& batch, const SourceStatus& status) {
    rows += batch.rows_read;
    if (status.copy_swept || !status.cursor) return;
    cursor = *status.cursor;
    top = status.top.value_or("");
  }
};

// What a job's polls tell the main loop, which saves it for all jobs at once. It outlasts reloads.
class JobRecord {
 public:
  explicit JobRecord(state::Health health) : health_(std::move(health)), grace_began_(health_.grace_began) {}

  state::Health health() const {
    const std::lock_guard lock(mutex_);
    return health_;
  }
  void set_health(state::Health health) {
    const std::lock_guard lock(mutex_);
    const auto news = [](const state::Health& of) {
      return std::tuple(of.state, of.error, of.hint, of.caught_up_at == of.last_poll);
    };
    unsaved_ |= news(health) != news(health_);
    has_new_times_ = true;
    health_ = std::move(health);
  }
  // A poll that went as the one before it is saved only once the last save is `patience` old.
  std::optional<state::Health> take_unsaved(Duration patience) {
    const std::lock_guard lock(mutex_);
    // A shorter poll ends soon enough to speak for itself.
    if (progress_ && since(std::max(progress_->began, grace_noted_)) >= std::chrono::seconds(1))
      note_grace_period();
    if (!unsaved_ && !(has_new_times_ && since(saved_) >= patience)) return std::nullopt;
    unsaved_ = has_new_times_ = false;
    saved_ = Stopwatch::now();
    state::Health health = health_;
    health.grace_began = grace_began_;
    if (timer_error_ && health.state == state::JobState::ok) {
      health.state = state::JobState::failing;
      health.set_error(timer_error_->reason());
      health.hint = timer_error_->hint();
    }
    return health;
  }
  // The store has not taken what take_unsaved() gave.
  void note_not_saved() {
    const std::lock_guard lock(mutex_);
    unsaved_ = true;
  }
  // The time for the next poll starts anew.
  void restart_grace_period() {
    const std::lock_guard lock(mutex_);
    note_grace_period();
  }
  // A job whose due timers cannot move on is failing, however well its polls go.
  void set_timer_error(std::optional<Error> failure) {
    const std::lock_guard lock(mutex_);
    unsaved_ = unsaved_ || failure || timer_error_;
    timer_error_ = std::move(failure);
  }

  std::optional<PollProgress> progress() const {
    const std::lock_guard lock(mutex_);
    return progress_;
  }
  void set_progress(std::optional<PollProgress> progress) {
    const std::lock_guard lock(mutex_);
    // A backfill that outruns its sinks keeps waiting for room, and finishes no poll until its end.
    if (progress && progress->rows > 0 && health_.state == state::JobState::waiting) note_grace_period();
    progress_ = std::move(progress);
  }

  // These two are for the job's polls alone.
  log::LastingError error;
  bool has_caught_up = false;  // What the schedule knew, for the one after a reload.

 private:
  void note_grace_period() {
    grace_began_ = now();
    grace_noted_ = Stopwatch::now();
    unsaved_ = true;
  }

  mutable std::mutex mutex_;
  state::Health health_;
  std::optional<Time> grace_began_;  // It is kept apart, since a poll replaces the whole of `health_`.
  Stopwatch::time_point grace_noted_;
  bool unsaved_ = false;
  bool has_new_times_ = false;
  Stopwatch::time_point saved_;
  std::optional<Error> timer_error_;
  std::optional<PollProgress> progress_;
};

}  // namespace rowcall
