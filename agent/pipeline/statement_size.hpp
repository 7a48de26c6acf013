#pragma once

#include <algorithm>
#include <cstddef>

#include "core/time.hpp"

namespace rowcall {

// How many related queries go into one statement. It is pure.
// The server plans each query by itself, which on many partitions takes time and memory in equal measure. So
// statements begin small, and grow only while they take little longer than a round trip.
class StatementSize {
 public:
  std::size_t queries() const { return queries_; }

  void note_statement(Stopwatch::duration took) {
    took = std::max(took, Stopwatch::duration(1));
    quickest_ = std::min(quickest_, took);
    const std::size_t timely = (2 * quickest_ + planning_time) * queries_ / took;
    queries_ = std::clamp(timely, std::size_t{1}, std::min(queries_ * growth, most_queries));
  }

 private:
  static constexpr Duration planning_time{100};
  static constexpr std::size_t growth = 8;
  // The time to plan a statement grows faster than the number of its queries.
  static constexpr std::size_t most_queries = 200;

  std::size_t queries_ = 4;
  Stopwatch::duration quickest_ = Stopwatch::duration::max();
};

}  // namespace rowcall
