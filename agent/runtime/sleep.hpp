#pragma once

#include <condition_variable>
#include <mutex>

#include "core/time.hpp"

namespace rowcall {

// False, at once, if the thread is asked to stop.
inline bool sleep_until(Stopwatch::time_point end, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_until(lock, stop, end, [&] { return stop.stop_requested(); });
}

}  // namespace rowcall
