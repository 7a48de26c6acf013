#include "agent/pipeline/running_job.hpp"

namespace rowcall {

void RunningJob::wake(const state::Appended& appended) const {
  for (const auto& sink : sink_strands) {
    if (const auto strand = sink.lock(); strand && appended.has_logged) strand->wake();
  }
  if (const auto strand = timer_strand.lock(); strand && appended.has_timers) strand->wake();
}

void RunningJob::release_timers(state::Destination kind, Time due_by, const Work& work) const {
  const Arrival::Step next_step = kind == state::Destination::held         ? Arrival::Step::debounce
                                  : kind == state::Destination::debouncing ? Arrival::Step::conditions
                                                                           : Arrival::Step::log;
  while (!work.stopping()) {
    const Time time = clock().wall;
    std::vector<Arrival> arrivals;
    state::Append step;
    for (state::Timer& timer : store->timers_due(kind, due_by)) {
      timer.event.due = std::min(timer.event.due, time);
      arrivals.push_back({std::move(timer.event), next_step});
      step.removed_timers.push_back(timer.id);
    }
    if (arrivals.empty()) return;
    if (const auto appended = take_in(*store, *config, time, std::move(arrivals), std::move(step)))
      wake(*appended);
  }
}

}  // namespace rowcall
