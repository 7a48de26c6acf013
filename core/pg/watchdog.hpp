#pragma once

#include <atomic>

#include "core/handle.hpp"
#include "core/time.hpp"

namespace rowcall::pg {

// Ends a wait on a silent network: one thread, shared by all, shuts down each socket that is past its
// deadline.
class WatchedSocket {
 public:
  // Keeps a duplicate, because libpq may close its own at any time and the number may be used again.
  explicit WatchedSocket(int socket);
  WatchedSocket(const WatchedSocket&) = delete;
  WatchedSocket& operator=(const WatchedSocket&) = delete;
  ~WatchedSocket();

  void arm(Stopwatch::time_point deadline) { deadline_ = deadline; }
  void disarm() { deadline_ = Stopwatch::time_point::max(); }
  bool expired() const { return expired_; }

  // Both may be called from any thread.
  void shut_down() const;
  void expire_if_due(Stopwatch::time_point time);

 private:
  Descriptor socket_;
  std::atomic<Stopwatch::time_point> deadline_{Stopwatch::time_point::max()};
  std::atomic<bool> expired_{false};
};

}  // namespace rowcall::pg
