#include "agent/polling/timer_work.hpp"

#include "agent/pipeline/intake.hpp"

namespace rowcall {

void release_timers(RunningJob& job, state::TimerKind kind, Time due_by, const Work& work) {
  while (!work.stopping()) {
    state::Transaction transaction(job.state);
    Intake intake(job.state, job.ids.job, *job.config);
    if (!intake.release(kind, due_by)) return;
    intake.finish();
    transaction.commit();
    job.publish();
  }
}

Wake TimerWork::run() {
  if (stopping()) return {};
  try {
    state::Timers timers(job_->state, job_->ids.job);
    if (const Time time = now(); timers.next_due().value_or(Time::max()) <= time) {
      release_timers(*job_, state::TimerKind::debouncing, time, *this);
      release_timers(*job_, state::TimerKind::planned, time, *this);
    }
    // Also for events that a command has added, or whose sync failed.
    job_->publish_log();
    broken_ = false;
    error_.ended(job_->subject(), "timers work again");
    return {.at = job_->once ? std::nullopt : timers.next_due()};
  } catch (const state::Superseded&) {
    return {};
  } catch (const std::exception& failure) {
    broken_ = true;
    error_.failed(job_->subject(), failure.what(), hint_of(failure));
    return job_->once ? Wake() : Wake::in(std::chrono::seconds(1));
  }
}

}  // namespace rowcall
