#pragma once

#include "agent/config/config.hpp"
#include "agent/state/sink_store.hpp"

namespace rowcall {

// Keeps a run from undoing what one of its job's sharers has delivered; see JobConfig::sharers. Jobs have no
// order among them, so the state is asked just before each try.
class SharerWatch {
 public:
  // All outlive it.
  SharerWatch(const JobConfig& job, const SinkConfig& sink, state::SinkStore& store);

  // The runs that come next, which are asked about together.
  void look_ahead_in(const std::list<state::Run>& ready) { ready_ = &ready; }
  void begin_tries() { is_fresh_ = false; }
  // The run is one of those. If it is overtaken, it is made to yield, or with `latest` to read its row again.
  void judge(state::Run& run);

 private:
  const std::vector<std::string>* sharers_ = nullptr;
  const SinkConfig& sink_;
  state::SinkStore& store_;
  const std::list<state::Run>* ready_ = nullptr;
  state::LogPositions watched_;
  state::LogPositions overtaken_;
  bool is_fresh_ = false;
};

}  // namespace rowcall
