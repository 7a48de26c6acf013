#pragma once

#include <memory>

#include "agent/pipeline/running_job.hpp"
#include "agent/polling/job_record.hpp"

namespace rowcall {

// Sleeps until a job's next timer is due.
class TimerWork : public Work {
 public:
  TimerWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record)
      : job_(std::move(job)), record_(std::move(record)) {}

  Wake run() override;
  bool went_well() override { return last_run_worked_; }

 private:
  std::shared_ptr<RunningJob> job_;
  std::shared_ptr<JobRecord> record_;
  bool last_run_worked_ = false;
  log::LastingError error_;
};

}  // namespace rowcall
