#include "agent/state/sqlite/unstoppable.hpp"

#include "agent/state/store.hpp"

namespace rowcall::state {

Unstoppable::Unstoppable() {
  if (AgentLock::was_taken_here()) return;
  sigevent wake{};
  wake.sigev_notify = SIGEV_SIGNAL;
  wake.sigev_signo = SIGCONT;
  has_timer_ = ::timer_create(CLOCK_MONOTONIC, &wake, &timer_) == 0;
  if (!has_timer_) return;
  const itimerspec each_second{{1, 0}, {1, 0}};
  ::timer_settime(timer_, 0, &each_second, nullptr);
  sigset_t ctrl_z;
  sigemptyset(&ctrl_z);
  sigaddset(&ctrl_z, SIGTSTP);
  ::pthread_sigmask(SIG_BLOCK, &ctrl_z, &blocked_before_);
}

Unstoppable::~Unstoppable() {
  if (!has_timer_) return;
  ::timer_delete(timer_);
  ::pthread_sigmask(SIG_SETMASK, &blocked_before_, nullptr);
}

}  // namespace rowcall::state
