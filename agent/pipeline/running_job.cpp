#include "agent/pipeline/running_job.hpp"

namespace rowcall {
namespace {

void wake(const std::weak_ptr<Strand>& strand) {
  if (const auto alive = strand.lock()) alive->wake();
}

}  // namespace

void RunningJob::publish_log() {
  const std::int64_t end = state::job_row(state, ids.job).log_end;
  if (std::int64_t known = log_end; end > known) {
    state.sync();
    while (end > known && !log_end.compare_exchange_weak(known, end)) {
    }
    for (const auto& lane : lanes) wake(lane);
  }
}

void RunningJob::publish() {
  publish_log();
  if (config->debounce || config->delay || config->due) wake(timers);
}

}  // namespace rowcall
