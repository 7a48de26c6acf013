#pragma once

#include "agent/service/agent.hpp"

namespace rowcall {

// How long trouble must have been away to be over. A process that looks only once cannot wait for that.
inline Duration calm_under(const Policies& policies) {
  return std::chrono::seconds(policies.ends_when_idle ? 0 : 5);
}

// Looks at the health of all jobs, whoever runs them, and queues the alerts that are due. All that it knows
// between two looks is in the store. For the main thread only.
class AlertWatch {
 public:
  // All three outlive it.
  AlertWatch(state::Store& store, const Agent& agent, const Policies& policies);

  bool is_due() const { return Stopwatch::now() >= next_look_; }
  // The jobs' health has just been saved. True if it has queued an alert.
  bool look(const Config& config);

 private:
  bool queue_alerts(const Config& config);

  state::Store& store_;
  const Agent& agent_;
  const Policies& policies_;
  Stopwatch::time_point next_look_;
};

}  // namespace rowcall
