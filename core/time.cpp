#include "core/time.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <fstream>

namespace rowcall {

Time now() {
  static const char* const clock_file = std::getenv("ROWCALL_CLOCK_FILE");
  Duration::rep offset = 0;
  if (clock_file != nullptr) std::ifstream(clock_file) >> offset;
  return std::chrono::floor<Duration>(std::chrono::system_clock::now()) + Duration(offset);
}

std::string format_time(Time time) {
  const auto midnight = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day day(midnight);
  const std::chrono::hh_mm_ss clock(time - midnight);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:03}Z", int(day.year()), unsigned(day.month()),
                     unsigned(day.day()), clock.hours().count(), clock.minutes().count(),
                     clock.seconds().count(), clock.subseconds().count());
}

}  // namespace rowcall
