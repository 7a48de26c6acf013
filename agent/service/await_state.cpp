#include "agent/service/await_state.hpp"

#include <systemd/sd-daemon.h>

#include "agent/service/signals.hpp"
#include "agent/state/errors.hpp"
#include "core/log.hpp"
#include "core/settings/secret.hpp"

namespace rowcall {

bool await_state(OutageAlerts& alerts, const std::function<void()>& attempt) {
  Signals signals;
  const Alarm silent;
  log::LastingError error;
  while (true) {
    try {
      attempt();
      error.ended({}, "the state can be reached");
      return true;
    } catch (const state::Unavailable& failure) {
      const std::string message = std::string("waiting to start: ") + failure.what();
      error.failed({}, message, failure.hint());
      alerts.note_failure(failure);
      // Otherwise systemd would hold up the boot, and then kill the agent.
      sd_notify(0, ("READY=1\nWATCHDOG=1\nSTATUS=" + log::printable(redact(message))).c_str());
    }
    if (signals.wait(std::chrono::seconds(1), silent) == Signals::Request::stop) return false;
  }
}

}  // namespace rowcall
