#pragma once

#include <functional>

#include "agent/service/outage_alerts.hpp"

namespace rowcall {

// Repeats `attempt` while it throws state::Unavailable, and says so in the log, to systemd and in an alert.
// False if a stop signal came first.
bool await_state(OutageAlerts& alerts, const std::function<void()>& attempt);

}  // namespace rowcall
