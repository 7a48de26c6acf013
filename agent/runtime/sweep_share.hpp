#pragma once

#include <mutex>
#include <set>

#include "cursor/source.hpp"

namespace rowcall {

// Keeps the sweeps of all jobs of one database to a twenty-fifth of a connection. It is told the time, and is
// thread-safe. A job sweeps in turns. After each it rests in proportion to what that took and to how many
// jobs are resting, so that they get equal parts, and a large table does not make a small one wait for its
// own.
class SweepShare {
 public:
  static constexpr std::chrono::seconds longest_turn{2};

  // Whether a job that has rested may sweep.
  bool admits(SweepNeed need, Stopwatch::time_point now);
  void charge(SweepNeed need, Stopwatch::duration took, Stopwatch::time_point now);
  // Gives the end of the job's rest.
  Stopwatch::time_point end_turn(Stopwatch::duration took, Stopwatch::time_point now);

 private:
  std::mutex mutex_;
  std::multiset<Stopwatch::time_point> rests_;
  Stopwatch::time_point paid_at_;  // The share will have made up for all work so far then.
  Stopwatch::time_point guesses_paid_at_;
};

}  // namespace rowcall
