#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "agent/runtime/moment.hpp"

namespace rowcall {

// Keeps one sink to its `rate`, over all the jobs that use it. It is told the time, and is thread-safe.
// Two admissions are at least a gap apart, and senders are admitted in the order in which they first asked.
// Where a gap is too short to sleep for, that holds on average, with bursts of up to 20 ms' worth.
class Pacer {
 public:
  using Sender = const void*;

  // `last_sent` is from an earlier agent.
  Pacer(Stopwatch::duration gap, std::optional<Time> last_sent, Moment now);

  void set_gap(Stopwatch::duration gap);
  // Another agent has sent at this time.
  void note_sent(Time time, Moment now);
  // Nothing if the sender may send one thing now. Otherwise it is in line, and is told when to ask again.
  std::optional<Moment> admit(Sender sender, Moment now);
  // The sender has nothing to send after all.
  void leave(Sender sender);

 private:
  std::mutex mutex_;
  Stopwatch::duration gap_;
  std::optional<Stopwatch::time_point> last_sent_;
  Moment clock_seen_;
  std::deque<Sender> line_;
};

}  // namespace rowcall
