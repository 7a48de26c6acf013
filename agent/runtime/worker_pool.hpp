#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include "core/time.hpp"

namespace rowcall {

// A few threads for many short tasks. One that is stuck in a long task is not counted among the few, so that
// a hung sink or a locked table starves nobody.
// Tasks wait in lanes. A free thread serves the lane that has the fewest, so lanes share the time evenly,
// however many tasks each has and however long those take.
class WorkerPool {
 public:
  struct Limits {
    std::size_t few;
    std::size_t most;
    Duration patience;                // After this long, a task counts as stuck.
    std::size_t most_with_receivers;  // Threads that are stuck on a receiver may take `most` up to this.
  };

  class Lane {
   public:
    Lane(WorkerPool& pool, std::size_t most) : pool_(pool), most_(most) {}

    // The task must not throw.
    void post(std::function<void()> task) { pool_.post(*this, std::move(task)); }
    bool has_waiting_tasks() const;
    // A task that waits here or in another lane will get no thread until one of those that run ends.
    bool is_blocked() const;

   private:
    friend class WorkerPool;
    using Rank = std::pair<std::size_t, std::uint64_t>;  // Its threads, and when it was last served.

    Rank rank() const { return {running_, served_}; }
    std::size_t startable() const { return std::min(tasks_.size(), most_ - running_); }

    WorkerPool& pool_;
    const std::size_t most_;
    std::list<std::function<void()>> tasks_;
    std::size_t running_ = 0;
    std::uint64_t served_ = 0;
  };

  // `needs_tending` is called when tasks have begun to wait.
  WorkerPool(Limits limits, std::function<void()> needs_tending)
      : limits_(limits), needs_tending_(std::move(needs_tending)) {}
  // Waits for the tasks.
  ~WorkerPool();

  // It runs up to `most` tasks at once, and lives as long as the pool. A name always gives the same lane.
  Lane& lane(const std::string& name, std::size_t most);
  // Replaces threads that have become stuck. True while tasks are waiting, and it should be called again
  // soon.
  bool tend();
  // The calling task is about to wait for a receiver. That takes nothing from other tasks, so the more of
  // these get stuck, the faster threads are added. Outside a pool this does nothing.
  static void note_wait_for_receiver();

 private:
  struct Worker {
    WorkerPool& pool;
    std::jthread thread;
    Stopwatch::time_point busy_since;
    bool is_stuck = false;
    bool waits_for_receiver = false;
  };

  static inline thread_local Worker* this_worker_ = nullptr;

  void post(Lane& lane, std::function<void()> task);
  void change(Lane& lane, const auto& edit);
  std::size_t most_unstuck() const { return std::max(limits_.few, on_receivers_); }
  bool is_full() const;
  void grow();
  void work(std::list<Worker>::iterator self);

  const Limits limits_;
  const std::function<void()> needs_tending_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::map<std::string, Lane> lanes_;
  std::map<Lane::Rank, Lane*> ready_;  // Those with a task that may start.
  std::size_t startable_ = 0;
  std::uint64_t ticks_ = 0;
  // Each worker is in one of these. The busy ones are in the order in which they began.
  std::list<Worker> idle_;
  std::list<Worker> busy_;
  std::list<Worker> stuck_;
  std::list<Worker> ended_;
  std::size_t on_receivers_ = 0;  // Of the stuck ones.
  bool is_tended_ = false;
  bool closing_ = false;
};

}  // namespace rowcall
