#pragma once

#include <algorithm>

#include "core/time.hpp"

namespace rowcall {

// Keeps recurring work to a small share of the time: after each turn it rests for a multiple of what that
// took.
struct Rest {
  int times_the_cost = 0;
  Duration shortest{0};
  Duration longest = std::chrono::hours(24);

  constexpr Duration after(Stopwatch::duration cost) const {
    return std::clamp(std::chrono::ceil<Duration>(times_the_cost * cost), shortest, longest);
  }
  // Gives the end of the rest after a turn that has just ended.
  Stopwatch::time_point after_turn_since(Stopwatch::time_point began) const {
    const auto ended = Stopwatch::now();
    return ended + after(ended - began);
  }
};

}  // namespace rowcall
