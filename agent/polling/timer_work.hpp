#pragma once

#include <memory>

#include "agent/pipeline/running_job.hpp"
#include "agent/state/timers.hpp"

namespace rowcall {

// Moves on all of a job's timers of this kind that are due by then.
void release_timers(RunningJob& job, state::TimerKind kind, Time due_by, const Work& work);

// Sleeps until a job's next timer is due.
class TimerWork : public Work {
 public:
  explicit TimerWork(std::shared_ptr<RunningJob> job) : job_(std::move(job)) {}

  Wake run() override;
  bool went_well() override { return !broken_; }

 private:
  std::shared_ptr<RunningJob> job_;
  bool broken_ = false;
  log::LastingError error_;
};

}  // namespace rowcall
