#pragma once

#include "core/adaptive_size.hpp"

namespace rowcall {

// How many related queries go into one statement. It is pure.
// The server plans each query by itself, which on many partitions takes time and memory in equal measure. So
// statements begin small, and grow only while they take little longer than a round trip.
class StatementSize {
 public:
  std::size_t queries() const { return size_.get(); }
  void note_statement(Stopwatch::duration took) {
    size_.fit_time(took, [](Stopwatch::duration quickest) { return 2 * quickest + planning_time; });
  }

 private:
  static constexpr Duration planning_time{100};

  AdaptiveSize size_{4, 200};  // The time to plan a statement grows faster than the number of its queries.
};

}  // namespace rowcall
