#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "core/time.hpp"

namespace date {
class time_zone;
}

namespace rowcall {

// What a wall clock shows.
using LocalTime = std::chrono::local_time<Duration>;

// A zone of the system's time zone database.
class Zone {
 public:
  // An empty name is the host's zone. Throws Error for an unknown one.
  explicit Zone(const std::string& name);

  LocalTime local(Time time) const;
  // A time that a clock change skips is the moment of the change; a repeated one is its first occurrence.
  Time moment(LocalTime time) const;
  // Every moment at which the clock shows this: none, one or two.
  std::vector<Time> occurrences(LocalTime time) const;

 private:
  const date::time_zone* zone_ = nullptr;
};

}  // namespace rowcall
