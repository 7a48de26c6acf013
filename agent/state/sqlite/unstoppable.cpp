#include "agent/state/sqlite/unstoppable.hpp"

#include "agent/state/ownership.hpp"

namespace rowcall::state {
namespace {

std::atomic<bool> has_put_off_a_stop = false;

}  // namespace

Unstoppable::Unstoppable() {
  if (AgentLock::was_taken_here()) return;
  sigevent wake{};
  wake.sigev_notify = SIGEV_SIGNAL;
  wake.sigev_signo = SIGCONT;
  has_timer_ = ::timer_create(CLOCK_MONOTONIC, &wake, &timer_) == 0;
  if (!has_timer_) return;
  const itimerspec each_second{{1, 0}, {1, 0}};
  ::timer_settime(timer_, 0, &each_second, nullptr);
  // Blocking the signal would not do, since a SIGCONT discards a stop that is pending.
  handler_before_ = std::signal(SIGTSTP, [](int) { has_put_off_a_stop = true; });
}

Unstoppable::~Unstoppable() {
  if (!has_timer_) return;
  ::timer_delete(timer_);
  std::signal(SIGTSTP, handler_before_);
  if (has_put_off_a_stop.exchange(false)) std::raise(SIGTSTP);
}

}  // namespace rowcall::state
