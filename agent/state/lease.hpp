#pragma once

#include <cstdint>
#include <mutex>
#include <random>

#include "core/time.hpp"

namespace rowcall::state {

// One unbroken time in which an agent may own jobs. Their rows hold its token. Once it has lapsed it never
// holds again, so work that has seen it lapse can safely give up. It is thread-safe.
class Lease {
 public:
  explicit Lease(Stopwatch::time_point until = Stopwatch::time_point::max()) : until_(until) {}

  std::int64_t token() const { return token_; }
  bool holds() const {
    const std::lock_guard lock(mutex_);
    return Stopwatch::now() < until_;
  }
  // This does nothing once it has lapsed.
  void extend(Stopwatch::time_point until) {
    const std::lock_guard lock(mutex_);
    if (Stopwatch::now() < until_) until_ = until;
  }
  void end() { extend(Stopwatch::time_point::min()); }

 private:
  // Tokens are summed in SQL, so they leave some bits free.
  static std::int64_t new_token() {
    std::random_device random;
    return std::uniform_int_distribution<std::int64_t>(1, std::int64_t{1} << 48)(random);
  }

  const std::int64_t token_ = new_token();
  mutable std::mutex mutex_;
  Stopwatch::time_point until_;
};

}  // namespace rowcall::state
