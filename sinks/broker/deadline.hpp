#pragma once

#include <sys/time.h>

#include "core/pg/watchdog.hpp"
#include "core/time.hpp"

namespace rowcall {

class Deadline {
 public:
  explicit Deadline(Duration from_now) : end_(Stopwatch::now() + from_now) {}

  Stopwatch::time_point end() const { return end_; }
  bool passed() const { return Stopwatch::now() >= end_; }
  // These are rounded up and never zero, which many libraries read as "for ever".
  int milliseconds_left() const;
  timeval time_left() const;

 private:
  Stopwatch::time_point end_;
};

// While it exists, shuts the socket down at the deadline. This ends library calls that have no time limit.
class SocketDeadline {
 public:
  SocketDeadline(int socket, Deadline deadline) : socket_(socket) { socket_.arm(deadline.end()); }

 private:
  pg::WatchedSocket socket_;
};

void close_on_exec(int socket);

}  // namespace rowcall
