#pragma once

#include <thread>

namespace rowcall {

// systemd ends a service whose main thread falls silent, or that is slow to start or stop, and so does
// whoever probes /livez. That is right for a hang, but not for a wait that ends by itself. While the main
// thread is in such a wait, the thread of this object speaks for it.
class Heartbeat {
 public:
  // Marks a wait that has a time-out of its own, or long work that must not be cut short. On any thread but
  // the main one it does nothing.
  class BoundedWait {
   public:
    BoundedWait();
    BoundedWait(const BoundedWait&) = delete;
    ~BoundedWait();
  };

  Heartbeat();

  // The main thread calls this each time round its loop.
  static void note_life();
  // Whether it has been silent for as long as systemd's watchdog allows, or without one for a minute.
  static bool has_stopped();

 private:
  std::jthread thread_;
};

}  // namespace rowcall
