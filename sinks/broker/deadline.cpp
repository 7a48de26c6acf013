#include "sinks/broker/deadline.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <algorithm>
#include <condition_variable>
#include <limits>
#include <mutex>

#include "core/handle.hpp"

namespace rowcall {

int Deadline::milliseconds_left() const {
  const auto left = std::chrono::ceil<Duration>(end_ - Stopwatch::now()).count();
  return static_cast<int>(std::clamp<Duration::rep>(left, 1, std::numeric_limits<int>::max()));
}

timeval Deadline::time_left() const {
  const int left = milliseconds_left();
  return {left / 1000, left % 1000 * 1000};
}

// The watcher has its own descriptor, because the library may close this one and the number be used again.
Cutoff::Cutoff(int socket, Deadline deadline)
    : watcher_(
          [own = Descriptor(::fcntl(socket, F_DUPFD_CLOEXEC, 0)), deadline](const std::stop_token& stop) {
            std::mutex mutex;
            std::unique_lock lock(mutex);
            std::condition_variable_any().wait_until(lock, stop, deadline.end(), [] { return false; });
            if (!stop.stop_requested()) ::shutdown(own.get(), SHUT_RDWR);
          }) {}

void close_on_exec(int socket) {
  ::fcntl(socket, F_SETFD, FD_CLOEXEC);
}

}  // namespace rowcall
