#pragma once

#include <functional>

namespace rowcall {

// Repeats `attempt` while it throws state::Unavailable, and says so in the log and to systemd. False if a
// stop signal came first.
bool await_state(const std::function<void()>& attempt);

}  // namespace rowcall
