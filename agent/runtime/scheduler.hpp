#pragma once

#include <atomic>
#include <condition_variable>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <thread>

#include "agent/runtime/alarm.hpp"
#include "agent/runtime/work.hpp"
#include "agent/runtime/worker_pool.hpp"

namespace rowcall {

class Strand;

// Wakes each strand when its time has come, and tends the pools. It has a thread of its own, so that nothing
// which the main loop waits for delays a job, and it looks only at what is due. Thread-safe.
class Scheduler {
 public:
  // The alarm rings when the last strand has become idle, if the agent ends then, and when one that was
  // stopped has. With `ends_when_idle`, work runs only when it is woken, never because its time has come.
  Scheduler(const Alarm& alarm, bool ends_when_idle);

  // The pool lives as long as this does.
  WorkerPool& add_pool(WorkerPool::Limits limits);
  // No strand runs or waits for a thread.
  bool is_idle() const { return active_ == 0; }

 private:
  friend class Strand;
  template <typename Point>
  using Timetable = std::map<std::pair<Point, const Strand*>, std::weak_ptr<Strand>>;

  void reschedule(Strand& strand, const Wake& before, const Wake& next);
  void look_again();
  void serve(const std::stop_token& stop);

  const Alarm& alarm_;
  const bool ends_when_idle_;
  std::atomic<std::size_t> active_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  bool has_changed_ = false;
  Moment sleeps_until_;
  Timetable<Stopwatch::time_point> by_stopwatch_;
  Timetable<Time> by_wall_clock_;
  std::list<WorkerPool> pools_;  // Their tasks use all of the above.
  std::jthread thread_;
};

}  // namespace rowcall
