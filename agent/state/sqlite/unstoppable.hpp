#pragma once

#include <csignal>
#include <ctime>

namespace rowcall::state {

// A file has one writer at a time, so a command that is stopped while it writes would hold up every job of
// the agent. While one of these lives, Ctrl-Z is put off, and a timer undoes a SIGSTOP within a second. In
// the agent it does nothing.
class Unstoppable {
 public:
  Unstoppable();
  Unstoppable(const Unstoppable&) = delete;
  ~Unstoppable();

 private:
  bool has_timer_ = false;
  timer_t timer_{};
  sighandler_t handler_before_ = SIG_DFL;
};

}  // namespace rowcall::state
