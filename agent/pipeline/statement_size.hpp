#pragma once

#include "core/adaptive_size.hpp"

namespace rowcall {

// How many related queries go into one statement. It is pure.
// The server plans each query by itself, which on many partitions takes time and memory in equal measure. So
// statements begin small, and grow only while they take little longer than a round trip.
class StatementSize {
 public:
  // The time to plan a statement grows faster than the number of its queries.
  static constexpr std::size_t most_written_out = 200;

  std::size_t queries() const { return size_.get(); }
  // A join is planned once, however many queries it has.
  void use_join() { size_ = {size_.get(), 1000}; }
  // The queries share the limits on a result, and some have needed more.
  void keep_small() { size_ = {std::min(size_.get(), most_written_out), most_written_out}; }
  void note_statement(Stopwatch::duration took) {
    size_.fit_time(took, [](Stopwatch::duration quickest) { return 2 * quickest + planning_time; });
  }

 private:
  static constexpr Duration planning_time{100};

  AdaptiveSize size_{4, most_written_out};
};

}  // namespace rowcall
