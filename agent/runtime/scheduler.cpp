#include "agent/runtime/scheduler.hpp"

#include <algorithm>
#include <vector>

#include "agent/runtime/strand.hpp"

namespace rowcall {
namespace {

// The wall clock may be set, or the host suspended, at any time.
constexpr Duration clock_check{250};
// While work is waiting for a thread, the pools are asked this often whether theirs are stuck.
constexpr Duration pool_check{20};

void take_due(auto& timetable, auto now, std::vector<std::weak_ptr<Strand>>& due) {
  for (auto first = timetable.begin(); first != timetable.end() && first->first.first <= now;
       first = timetable.erase(first))
    due.push_back(std::move(first->second));
}

}  // namespace

Scheduler::Scheduler(const Alarm& alarm, bool ends_when_idle)
    : alarm_(alarm),
      ends_when_idle_(ends_when_idle),
      thread_([this](const std::stop_token& stop) { serve(stop); }) {}

WorkerPool& Scheduler::add_pool(WorkerPool::Limits limits) {
  const std::lock_guard lock(mutex_);
  return pools_.emplace_back(limits, [this] { look_again(); });
}

void Scheduler::look_again() {
  const std::lock_guard lock(mutex_);
  has_changed_ = true;
  changed_.notify_one();
}

void Scheduler::reschedule(Strand& strand, const Wake& before, const Wake& next) {
  const std::lock_guard lock(mutex_);
  if (before.after) by_stopwatch_.erase({*before.after, &strand});
  if (before.at) by_wall_clock_.erase({*before.at, &strand});
  if (next.after) by_stopwatch_.emplace(std::pair(*next.after, &strand), strand.weak_from_this());
  if (next.at) by_wall_clock_.emplace(std::pair(*next.at, &strand), strand.weak_from_this());
  if (!next.has_come(sleeps_until_)) return;
  has_changed_ = true;
  changed_.notify_one();
}

void Scheduler::serve(const std::stop_token& stop) {
  std::vector<std::weak_ptr<Strand>> due;
  std::vector<WorkerPool*> pools;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Moment now = Moment::now();
    has_changed_ = false;
    take_due(by_stopwatch_, now.steady, due);
    take_due(by_wall_clock_, now.wall, due);
    for (auto pool = std::next(pools_.begin(), std::ssize(pools)); pool != pools_.end(); ++pool)
      pools.push_back(&*pool);
    lock.unlock();
    for (const auto& each : std::exchange(due, {})) {
      if (const auto strand = each.lock()) strand->wake_if_due(now);
    }
    Duration sleep = clock_check;
    for (WorkerPool* pool : pools) sleep = pool->tend() ? pool_check : sleep;

    lock.lock();
    if (!by_wall_clock_.empty()) sleep = std::min(sleep, by_wall_clock_.begin()->first.first - now.wall);
    sleeps_until_ = now + sleep;
    if (!by_stopwatch_.empty())
      sleeps_until_.steady = std::min(sleeps_until_.steady, by_stopwatch_.begin()->first.first);
    changed_.wait_until(lock, stop, sleeps_until_.steady, [this] { return has_changed_; });
  }
}

}  // namespace rowcall
