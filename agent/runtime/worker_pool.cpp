#include "agent/runtime/worker_pool.hpp"

#include <algorithm>
#include <utility>

namespace rowcall {

WorkerPool::~WorkerPool() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  posted_.notify_all();
  for (Worker& worker : workers_) worker.thread.join();
}

void WorkerPool::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  grow();
  posted_.notify_one();
}

bool WorkerPool::tend() {
  const std::lock_guard lock(mutex_);
  workers_.remove_if([](const Worker& worker) { return worker.ended; });
  grow();
  return !tasks_.empty();
}

std::size_t WorkerPool::count_unstuck() const {
  const auto limit = Stopwatch::now() - limits_.patience;
  return std::ranges::count_if(workers_, [&](const Worker& worker) {
    return !worker.ended && !(worker.busy_since && *worker.busy_since < limit);
  });
}

void WorkerPool::grow() {
  while (!closing_ && tasks_.size() > idle_ && workers_.size() < limits_.most &&
         count_unstuck() < limits_.few) {
    Worker& worker = workers_.emplace_back();
    try {
      worker.thread = std::jthread([this, &worker] { work(worker); });
    } catch (const std::system_error&) {
      // The system has no thread to spare just now; the task waits for one of ours.
      workers_.pop_back();
      return;
    }
    ++idle_;
  }
}

void WorkerPool::work(Worker& self) {
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return closing_ || !tasks_.empty(); });
    --idle_;
    if (tasks_.empty()) break;
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    self.busy_since = Stopwatch::now();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    self.busy_since.reset();
    if (count_unstuck() > limits_.few) break;
    ++idle_;
  }
  self.ended = true;
}

}  // namespace rowcall
