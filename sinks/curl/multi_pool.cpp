#include "sinks/curl/multi_pool.hpp"

#include <algorithm>
#include <iterator>
#include <utility>

namespace rowcall::curl {
namespace {

constexpr std::size_t most_idle = 32;
// Less than an idle channel lasts, so that its end finds its connections due.
constexpr Duration longest_idleness = std::chrono::seconds(55);
constexpr std::size_t connections_to_other_hosts = 8;

}  // namespace

std::shared_ptr<MultiPool> MultiPool::shared() {
  static std::mutex mutex;
  static std::weak_ptr<MultiPool> current;
  const std::lock_guard lock(mutex);
  std::shared_ptr<MultiPool> pool = current.lock();
  if (!pool) current = pool = std::make_shared<MultiPool>();
  return pool;
}

std::unique_ptr<MultiPool::Entry> MultiPool::take(const Borrower& borrower) {
  const auto suits = [&](const auto& idle) { return idle->made >= borrower.configured; };
  std::unique_ptr<Entry> entry;
  {
    const std::lock_guard lock(mutex_);
    auto found = std::ranges::find_if(
        idle_, [&](const auto& idle) { return idle->last_borrower == &borrower && suits(idle); });
    if (found == idle_.end()) found = std::ranges::find_if(idle_, suits);
    if (found != idle_.end()) {
      entry = std::move(*found);
      idle_.erase(found);
    }
  }
  if (!entry) entry = std::make_unique<Entry>();
  entry->last_borrower = &borrower;
  if (borrower.concurrency > entry->most_concurrency) {
    entry->most_concurrency = borrower.concurrency;
    entry->multi.keep_connections(borrower.concurrency + connections_to_other_hosts);
  }
  return entry;
}

void MultiPool::give_back(std::unique_ptr<Entry> entry) {
  entry->used = Stopwatch::now();
  {
    const std::lock_guard lock(mutex_);
    idle_.push_front(std::move(entry));
  }
  close_unused();
}

void MultiPool::close_unused() {
  std::list<std::unique_ptr<Entry>> closing;  // Is destroyed once the lock is released.
  const std::lock_guard lock(mutex_);
  while (!idle_.empty() && (idle_.size() > most_idle || since(idle_.back()->used) > longest_idleness))
    closing.splice(closing.end(), idle_, std::prev(idle_.end()));
}

}  // namespace rowcall::curl
