#include "agent/service/change_watch.hpp"

#include <utility>

namespace rowcall {

void ChangeWatch::watch(InputLog inputs) {
  inputs_ = std::move(inputs);
  last_stamps_ = inputs_.stamps_when_read();
  awaits_state_ = false;
}

bool ChangeWatch::is_reload_due(bool state_works, Stopwatch::time_point time) {
  if (time < looked_ + interval) return false;
  looked_ = time;
  const InputLog::Stamps before = std::exchange(last_stamps_, inputs_.present_stamps());
  if (last_stamps_ != before) return false;
  return last_stamps_ != inputs_.stamps_when_read() || (awaits_state_ && state_works);
}

bool ChangeWatch::is_repeat_due(bool state_works) {
  if (!awaits_state_ || !state_works || since(looked_) < interval) return false;
  looked_ = Stopwatch::now();
  return true;
}

}  // namespace rowcall
