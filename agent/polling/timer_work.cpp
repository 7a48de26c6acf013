#include "agent/polling/timer_work.hpp"

namespace rowcall {

Wake TimerWork::run() {
  if (stopping()) return {};
  try {
    // The work that went before, or a failed run, may have logged events without waking the present sinks.
    if (!last_run_worked_) job_->wake({.has_logged = true});
    std::optional<Time> next = job_->store->next_timer();
    if (const Time time = job_->clock().wall; next && *next <= time) {
      job_->release_timers(state::Destination::debouncing, time, *this);
      job_->release_timers(state::Destination::planned, time, *this);
      next = job_->store->next_timer();
    }
    last_run_worked_ = true;
    record_->set_timer_error(std::nullopt);
    error_.ended(job_->subject(), "timers work again");
    return {.at = next};
  } catch (const state::Superseded&) {
    return {};
  } catch (const std::exception& failure) {
    last_run_worked_ = false;
    // A stop interrupts the related queries, which says nothing about the database.
    if (stopping()) return {};
    record_->set_timer_error(Error(reason_of(failure), hint_of(failure)));
    error_.failed(job_->subject(), reason_of(failure).pointing_to("rowcall status"), hint_of(failure));
    return Wake::in(std::chrono::seconds(1));
  }
}

}  // namespace rowcall
