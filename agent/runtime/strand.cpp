#include "agent/runtime/strand.hpp"

#include <utility>

namespace rowcall {

void Strand::retire() {
  if (!work_) return;
  work_->stop();
  retiring_.push_back(std::move(work_));
}

void Strand::assign(std::shared_ptr<Work> work, Lanes lanes) {
  const std::lock_guard lock(mutex_);
  retire();
  work_ = std::move(work);
  // In an agent that ends when idle, only the main loop wakes polls.
  if (!scheduler_.ends_when_idle_) {
    work_->set_waker([weak = weak_from_this()] {
      if (const auto strand = weak.lock()) strand->wake();
    });
  }
  lanes_ = lanes;
  pace_ = Lanes::Pace::starting;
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

void Strand::wake_if_due(Moment now) {
  const std::lock_guard lock(mutex_);
  // A run that is under way gives a new time when it ends.
  if (running_ || !work_ || !wake_.has_come(now)) return;
  work_->note_time_has_come(now);
  wake_locked();
}

void Strand::wake_locked() {
  again_ = true;
  if (running_ || (!work_ && retiring_.empty())) return;
  running_ = true;
  ++scheduler_.active_;
  post();
}

void Strand::post() {
  const Lanes lanes = lanes_.value();
  lanes.lane(pace_).post([self = shared_from_this(), lanes, pace = pace_] { self->run(lanes, pace); });
}

bool Strand::is_idle() {
  const std::lock_guard lock(mutex_);
  return !running_;
}

std::shared_ptr<Work> Strand::work() {
  const std::lock_guard lock(mutex_);
  return work_;
}

void Strand::run(const Lanes& lanes, Lanes::Pace pace) {
  std::unique_lock lock(mutex_);
  again_ = false;
  auto retiring = std::exchange(retiring_, {});
  auto work = work_;
  lock.unlock();
  for (const auto& old : retiring) old->run();
  retiring.clear();

  const auto began = Stopwatch::now();
  Lanes::Run ran;
  Wake next;
  if (work) {
    next = work->run_a_turn(
        [&] { return ran.gave_way = ran.gave_way || lanes.is_turn_over(pace, since(began)); });
    ran.is_behind = work->is_behind();
    work.reset();
  }
  ran.took = since(began);

  lock.lock();
  if (retiring_.empty()) pace_ = Lanes::after(pace, ran);
  // Through the pool again, so that work which is woken all the time takes turns with the rest.
  if ((again_ || ran.gave_way) && (work_ || !retiring_.empty())) return post();
  running_ = false;
  if (!scheduler_.ends_when_idle_) scheduler_.reschedule(*this, std::exchange(wake_, next), next);
  if ((--scheduler_.active_ == 0 && scheduler_.ends_when_idle_) || !work_) scheduler_.alarm_.ring();
}

}  // namespace rowcall
