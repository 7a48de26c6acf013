#include "agent/delivery/sharer_turn.hpp"

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>

#include "agent/runtime/worker_pool.hpp"

namespace rowcall {
namespace {

// These outlive a reload, as the tries of a job's former worker may.
struct SharerLines {
  std::mutex mutex;
  std::condition_variable has_moved;
  std::map<std::string, std::deque<const SharerTurn*>> by_sink;  // The first has the turn.
};

SharerLines& sharer_lines() {
  static SharerLines lines;
  return lines;
}

}  // namespace

SharerTurn::SharerTurn(const JobConfig& job, const SinkConfig& sink)
    : sink_(sink.latest && job.sharers.contains(sink.name) ? sink.name : "") {}

void SharerTurn::take(const std::function<bool()>& gives_up) {
  if (sink_.empty() || is_in_line_) return;
  SharerLines& lines = sharer_lines();
  std::unique_lock lock(lines.mutex);
  auto& line = lines.by_sink[sink_];
  line.push_back(this);
  is_in_line_ = true;
  while (!lines.has_moved.wait_for(lock, Duration(20), [&] { return line.front() == this; })) {
    lock.unlock();
    if (gives_up()) return leave();
    WorkerPool::note_wait_for_receiver();
    lock.lock();
  }
}

bool SharerTurn::is_awaited() const {
  if (!is_in_line_) return false;
  const std::scoped_lock lock(sharer_lines().mutex);
  return sharer_lines().by_sink[sink_].size() > 1;
}

void SharerTurn::leave() {
  if (!is_in_line_) return;
  const std::scoped_lock lock(sharer_lines().mutex);
  std::erase(sharer_lines().by_sink[sink_], this);
  is_in_line_ = false;
  sharer_lines().has_moved.notify_all();
}

}  // namespace rowcall
