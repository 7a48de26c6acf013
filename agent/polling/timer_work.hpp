#pragma once

#include <memory>

#include "agent/pipeline/running_job.hpp"

namespace rowcall {

// Sleeps until a job's next timer is due.
class TimerWork : public Work {
 public:
  explicit TimerWork(std::shared_ptr<RunningJob> job) : job_(std::move(job)) {}

  Wake run() override;
  bool went_well() override { return last_run_worked_; }

 private:
  std::shared_ptr<RunningJob> job_;
  bool last_run_worked_ = false;
  log::LastingError error_;
};

}  // namespace rowcall
