#pragma once

#include <chrono>
#include <string>

namespace rowcall {

using Duration = std::chrono::milliseconds;
using Time = std::chrono::sys_time<Duration>;
using Stopwatch = std::chrono::steady_clock;

// The wall clock. Tests move it through $ROWCALL_CLOCK_FILE, which names a file of milliseconds to add.
Time now();

// "2026-10-02T10:14:38.001Z"
std::string format_time(Time time);

inline Duration since(Stopwatch::time_point start) {
  return std::chrono::duration_cast<Duration>(Stopwatch::now() - start);
}

}  // namespace rowcall
