#include "agent/runtime/strand.hpp"

#include <utility>

namespace rowcall {

void Strand::retire() {
  make_work_ = nullptr;
  if (!work_) return;
  work_->stop();
  retiring_.push_back(std::move(work_));
}

void Strand::adopt(std::shared_ptr<Work> work) {
  work_ = std::move(work);
  // In an agent that ends when idle, only the main loop wakes polls.
  if (scheduler_.ends_when_idle_) return;
  work_->set_waker([weak = weak_from_this()] {
    if (const auto strand = weak.lock()) strand->wake();
  });
}

void Strand::assign(std::shared_ptr<Work> work, Lanes lanes) {
  const std::lock_guard lock(mutex_);
  retire();
  adopt(std::move(work));
  lanes_ = lanes;
  pace_ = Lanes::Pace::starting;
}

void Strand::assign_on_demand(MakeWork make_work, Lanes lanes) {
  const std::lock_guard lock(mutex_);
  retire();
  make_work_ = std::move(make_work);
  lanes_ = lanes;
  pace_ = Lanes::Pace::starting;
}

void Strand::stop() {
  const std::lock_guard lock(mutex_);
  retire();
  wake_locked();
  // The main loop waits to hear that the work has ended.
  if (!running_) scheduler_.alarm_.ring();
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
  if (running_ || (!has_work() && retiring_.empty())) return;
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
  // Only a strand that has been stopped has none, so work that is not there at the moment is made.
  if (!work_ && make_work_) adopt(make_work_());
  return work_;
}

void Strand::run(const Lanes& lanes, Lanes::Pace pace) {
  std::unique_lock lock(mutex_);
  again_ = false;
  auto retiring = std::exchange(retiring_, {});
  if (!work_ && make_work_) adopt(make_work_());
  auto work = work_;
  lock.unlock();
  for (const auto& old : retiring) old->run();
  retiring.clear();

  const auto began = Stopwatch::now();
  Lanes::Run ran;
  Wake next;
  bool is_spent = false;
  if (work) {
    next = work->run_a_turn(
        [&] { return ran.gave_way = ran.gave_way || lanes.is_turn_over(pace, since(began)); });
    ran.is_behind = work->is_behind();
    is_spent = !next.after && !next.at && work->is_spent();
    work.reset();
  }
  ran.took = since(began);

  lock.lock();
  if (retiring_.empty()) pace_ = Lanes::after(pace, ran);
  // Through the pool again, so that work which is woken all the time takes turns with the rest.
  if ((again_ || ran.gave_way) && (has_work() || !retiring_.empty())) return post();
  if (is_spent && make_work_ && retiring_.empty() && !scheduler_.ends_when_idle_) work_.reset();
  running_ = false;
  if (!scheduler_.ends_when_idle_) scheduler_.reschedule(*this, std::exchange(wake_, next), next);
  if ((--scheduler_.active_ == 0 && scheduler_.ends_when_idle_) || !has_work()) scheduler_.alarm_.ring();
}

}  // namespace rowcall
