#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "core/time.hpp"
#include "core/zones/posix_zone.hpp"

namespace cctz {
class time_zone;
}

namespace rowcall {

// What a wall clock shows.
using LocalTime = std::chrono::local_time<Duration>;

// A zone of the system's time zone database, which TZDIR can name, or a POSIX rule, which a server or a host
// may have in its place.
class Zone {
 public:
  // An empty name is the host's zone. Throws Error for an unknown one.
  explicit Zone(const std::string& name);
  // Throws Error unless this names a zone. People may not give a rule, since "UTC+3" is west of Greenwich.
  static void require_name(const std::string& name);

  LocalTime local(Time time) const;
  // A time that a clock change skips is the moment of the change; a repeated one is its first occurrence.
  Time moment(LocalTime time) const;
  // Every moment at which the clock shows this: none, one or two.
  std::vector<Time> occurrences(LocalTime time) const;

 private:
  const cctz::time_zone* zone_ = nullptr;  // This is null if there is a rule.
  std::optional<PosixZone> rule_;
};

}  // namespace rowcall
