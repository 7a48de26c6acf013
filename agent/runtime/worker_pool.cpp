#include "agent/runtime/worker_pool.hpp"

#include <utility>

namespace rowcall {

bool WorkerPool::Lane::has_waiting_tasks() const {
  const std::lock_guard lock(pool_.mutex_);
  return !tasks_.empty();
}

bool WorkerPool::Lane::is_blocked() const {
  const std::lock_guard lock(pool_.mutex_);
  return tasks_.size() > startable() || (pool_.startable_ > pool_.idle_.size() && pool_.is_full());
}

WorkerPool::~WorkerPool() {
  std::unique_lock lock(mutex_);
  closing_ = true;
  posted_.notify_all();
  posted_.wait(lock, [this] { return idle_.empty() && busy_.empty() && stuck_.empty(); });
}

WorkerPool::Lane& WorkerPool::lane(const std::string& name, std::size_t most) {
  const std::lock_guard lock(mutex_);
  return lanes_.try_emplace(name, *this, most).first->second;
}

// Keeps `ready_` and `startable_` in step with an edit of the lane.
void WorkerPool::change(Lane& lane, const auto& edit) {
  const std::size_t before = lane.startable();
  const std::size_t running = lane.running_;
  if (before > 0) ready_.erase(lane.rank());
  edit();
  if (before == 0 || lane.running_ > running) lane.served_ = ++ticks_;
  startable_ = startable_ - before + lane.startable();
  if (lane.startable() > 0) ready_.emplace(lane.rank(), &lane);
}

void WorkerPool::post(Lane& lane, std::function<void()> task) {
  std::unique_lock lock(mutex_);
  change(lane, [&] { lane.tasks_.push_back(std::move(task)); });
  grow();
  const bool begins_to_wait = startable_ > idle_.size() && !std::exchange(is_tended_, true);
  const bool has_idle = !idle_.empty();
  lock.unlock();
  if (has_idle) posted_.notify_one();
  if (begins_to_wait) needs_tending_();
}

bool WorkerPool::tend() {
  std::list<Worker> ended;
  const std::lock_guard lock(mutex_);
  ended.swap(ended_);
  grow();
  return is_tended_ = startable_ > 0;
}

void WorkerPool::note_wait_for_receiver() {
  Worker* const self = this_worker_;
  if (self == nullptr || self->waits_for_receiver) return;
  const std::lock_guard lock(self->pool.mutex_);
  self->waits_for_receiver = true;
  if (self->is_stuck) ++self->pool.on_receivers_;
}

bool WorkerPool::is_full() const {
  const std::size_t threads = idle_.size() + busy_.size() + stuck_.size();
  return threads >= std::min(limits_.most + on_receivers_, limits_.most_with_receivers);
}

void WorkerPool::grow() {
  if (closing_ || startable_ <= idle_.size()) return;
  for (const auto limit = Stopwatch::now() - limits_.patience;
       !busy_.empty() && busy_.front().busy_since < limit;) {
    busy_.front().is_stuck = true;
    if (busy_.front().waits_for_receiver) ++on_receivers_;
    stuck_.splice(stuck_.end(), busy_, busy_.begin());
  }
  while (startable_ > idle_.size() && idle_.size() + busy_.size() < most_unstuck() && !is_full()) {
    const auto worker = idle_.insert(idle_.end(), Worker{*this});
    try {
      worker->thread = std::jthread([this, worker] { work(worker); });
    } catch (const std::system_error&) {
      // The system has no thread to spare just now; the task waits for one of ours.
      idle_.pop_back();
      return;
    }
  }
}

void WorkerPool::work(std::list<Worker>::iterator self) {
  this_worker_ = &*self;
  std::unique_lock lock(mutex_);
  while (true) {
    posted_.wait(lock, [&] { return closing_ || startable_ > 0 || idle_.size() > limits_.few; });
    if (startable_ == 0) break;
    Lane& lane = *ready_.begin()->second;
    std::function<void()> task = std::move(lane.tasks_.front());
    change(lane, [&] {
      lane.tasks_.pop_front();
      ++lane.running_;
    });
    self->busy_since = Stopwatch::now();
    busy_.splice(busy_.end(), idle_, self);
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();

    change(lane, [&] { --lane.running_; });
    if (std::exchange(self->waits_for_receiver, false) && self->is_stuck) --on_receivers_;
    idle_.splice(idle_.end(), std::exchange(self->is_stuck, false) ? stuck_ : busy_, self);
    if (idle_.size() + busy_.size() > most_unstuck() && !closing_) break;
  }
  ended_.splice(ended_.end(), idle_, self);
  if (closing_) posted_.notify_all();
  if (startable_ > 0) posted_.notify_one();
}

}  // namespace rowcall
