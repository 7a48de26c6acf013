#include "sinks/broker/deadline.hpp"

#include <fcntl.h>

#include <algorithm>
#include <limits>

namespace rowcall {

int Deadline::milliseconds_left() const {
  const auto left = std::chrono::ceil<Duration>(end_ - Stopwatch::now()).count();
  return static_cast<int>(std::clamp<Duration::rep>(left, 1, std::numeric_limits<int>::max()));
}

timeval Deadline::time_left() const {
  const int left = milliseconds_left();
  return {left / 1000, left % 1000 * 1000};
}

void close_on_exec(int socket) {
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);
}

}  // namespace rowcall
