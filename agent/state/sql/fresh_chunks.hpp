#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "core/event/event.hpp"

namespace rowcall::state {

// The chunks that were last added to any log, from which a sink that keeps up takes them without asking the
// state. All jobs of the process share one bound on its memory. It is thread-safe.
class FreshChunks {
 public:
  struct Chunk {
    std::uint64_t store = 0;  // The number of the JobStore that has written it.
    std::int64_t first = 0;
    std::int64_t last = 0;
    EventId first_new;
    std::string events;
    Stopwatch::time_point added = Stopwatch::now();
  };

  static FreshChunks& of_process() {
    static FreshChunks chunks;
    return chunks;
  }

  // The chunk must be on disk.
  void add(Chunk chunk) {
    const std::lock_guard lock(mutex_);
    bytes_ += chunk.events.capacity();
    chunks_.push_back(std::make_shared<const Chunk>(std::move(chunk)));
    drop_old();
  }

  // Null if none has this position.
  std::shared_ptr<const Chunk> find(std::uint64_t store, std::int64_t position) {
    const std::lock_guard lock(mutex_);
    drop_old();
    for (const auto& chunk : chunks_) {
      if (chunk->store == store && chunk->first <= position && position <= chunk->last) return chunk;
    }
    return nullptr;
  }

 private:
  static constexpr std::size_t most_bytes = 1'500'000;
  // A sink that is further behind may have been moved on by a command, which only the state can tell.
  static constexpr Duration lifetime{200};

  void drop_old() {
    for (; !chunks_.empty() && (bytes_ > most_bytes || since(chunks_.front()->added) > lifetime);
         chunks_.pop_front())
      bytes_ -= chunks_.front()->events.capacity();
  }

  std::mutex mutex_;
  std::deque<std::shared_ptr<const Chunk>> chunks_;
  std::size_t bytes_ = 0;
};

}  // namespace rowcall::state
