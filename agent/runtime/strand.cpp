#include "agent/runtime/strand.hpp"

#include <algorithm>
#include <utility>

namespace rowcall {
namespace {

Duration time_until(const Wake& wake, Moment now) {
  Duration left = longest_sleep;
  if (wake.after) left = std::min(left, std::chrono::ceil<Duration>(*wake.after - now.steady));
  if (wake.at) left = std::min(left, *wake.at - now.wall);
  return left;
}

}  // namespace

void Strand::retire() {
  if (!work_) return;
  work_->stop();
  retiring_.push_back(std::move(work_));
}

void Strand::assign(std::shared_ptr<Work> work, WorkerPool& pool) {
  const std::lock_guard lock(mutex_);
  retire();
  work_ = std::move(work);
  // An agent that ends when idle tells from the order of the strands that all are done, so only its main loop
  // wakes polls.
  if (work_ && !ends_when_idle_) {
    work_->set_waker([weak = weak_from_this()] {
      if (const auto strand = weak.lock()) strand->wake();
    });
  }
  pool_ = &pool;
}

void Strand::stop() {
  const std::lock_guard lock(mutex_);
  retire();
  wake_locked();
}

void Strand::wake() {
  const std::lock_guard lock(mutex_);
  wake_locked();
}

void Strand::wake_locked() {
  wake_ = {};
  again_ = true;
  if (running_ || (!work_ && retiring_.empty())) return;
  running_ = true;
  pool_->post([self = shared_from_this()] { self->run(); });
}

Duration Strand::tend(Moment now) {
  const std::lock_guard lock(mutex_);
  const Duration left = time_until(wake_, now);
  if (left > Duration(0)) return left;
  if (work_ && !running_) work_->note_time_has_come(now);
  wake_locked();
  return longest_sleep;
}

bool Strand::is_idle() {
  const std::lock_guard lock(mutex_);
  return !running_;
}

std::shared_ptr<Work> Strand::work() {
  const std::lock_guard lock(mutex_);
  return work_;
}

void Strand::run() {
  std::unique_lock lock(mutex_);
  again_ = false;
  auto retiring = std::exchange(retiring_, {});
  auto work = work_;
  lock.unlock();
  for (const auto& old : retiring) old->run();
  retiring.clear();
  const Wake next = work ? work->run() : Wake();
  work.reset();

  lock.lock();
  running_ = false;
  // Through the pool again, so that work which is woken all the time takes turns with the rest.
  if (again_) {
    wake_locked();
  } else if (!ends_when_idle_) {
    wake_ = next;
  }
  if (ends_when_idle_ || !work_ || time_until(wake_, Moment::now()) < longest_sleep) alarm_.ring();
}

}  // namespace rowcall
