#pragma once

#include "core/settings/input_log.hpp"
#include "core/time.hpp"

namespace rowcall {

// Says when `reload = "on-change"` calls for a reload. It looks at the files instead of asking inotify, which
// hears nothing of a link that is swapped further up the path, or of another host's write to a network disk.
class ChangeWatch {
 public:
  static constexpr Duration interval = std::chrono::seconds(1);

  // Those of the last reload, whether it was taken or not.
  void watch(InputLog inputs);
  // For a reload that was refused only because the state was away.
  void repeat_when_state_works() { awaits_state_ = true; }
  // A change counts once it has stood for an interval, so that half-written files are not read.
  bool is_reload_due(bool state_works, Stopwatch::time_point time = Stopwatch::now());
  // Without `reload = "on-change"`, a signal's reload is still repeated: it may have brought the state's new
  // password, and so have ended the outage that refused it.
  bool is_repeat_due(bool state_works);

 private:
  InputLog inputs_;
  InputLog::Stamps last_stamps_;
  Stopwatch::time_point looked_;
  bool awaits_state_ = false;
};

}  // namespace rowcall
