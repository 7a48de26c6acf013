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

  // Sleeps until a signal comes, the alarm rings, or the time is up.
  Request wait(Duration longest, const Alarm& alarm);

 private:
  Descriptor signals_;
};

}  // namespace rowcall
