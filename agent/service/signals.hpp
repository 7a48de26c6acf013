#pragma once

#include "agent/runtime/alarm.hpp"
#include "core/handle.hpp"
#include "core/time.hpp"

namespace rowcall {

// Takes over SIGTERM, SIGINT and SIGHUP. It must be made before any thread is.
class Signals {
 public:
  enum class Request { none, stop, reload };

  Signals();

  // Sleeps until a signal comes, the alarm rings, or the time is up. For the main thread, which must come by
  // often: this is also its sign of life, and where it reaps orphans.
  Request wait(Duration longest, const Alarm& alarm);

 private:
  Descriptor signals_;
};

}  // namespace rowcall
