#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "core/time.hpp"

namespace rowcall {

// A few threads for many short tasks. One that is stuck in a long task is not counted among the few, so that
// a hung sink or a locked table starves nobody.
class WorkerPool {
 public:
  struct Limits {
    std::size_t few;
    std::size_t most;
    Duration patience;  // After this long, a task counts as stuck.
  };

  explicit WorkerPool(Limits limits) : limits_(limits) {}
  // Waits for the tasks.
  ~WorkerPool();

  // The task must not throw.
  void post(std::function<void()> task);
  // Replaces threads that have become stuck. True while tasks are waiting, and it should be called again
  // soon.
  bool tend();

 private:
  struct Worker {
    std::jthread thread;
    std::optional<Stopwatch::time_point> busy_since;
    bool ended = false;
  };

  std::size_t count_unstuck() const;
  void grow();
  void work(Worker& self);

  const Limits limits_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> tasks_;
  std::list<Worker> workers_;
  std::size_t idle_ = 0;
  bool closing_ = false;
};

}  // namespace rowcall
