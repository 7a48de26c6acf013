#pragma once

#include <atomic>
#include <memory>
#include <optional>

#include "agent/pipeline/running_job.hpp"
#include "agent/polling/job_record.hpp"
#include "agent/polling/poll_schedule.hpp"

namespace rowcall {

// Runs a job's polls by its schedule, and keeps its health. A subclass says what a poll does.
class ScheduledWork : public Work {
 public:
  ScheduledWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
                Stopwatch::time_point first_poll);

  Wake run() final;
  bool went_well() final;
  bool is_behind() const final { return is_waiting_for_room(); }
  void note_time_has_come(Moment now) final { woken_ = now; }

  // From any thread: the next run() polls, whatever its schedule, and finds what was committed before `time`.
  void request_poll(Stopwatch::time_point time) {
    requested_at_ = time;
    requested_ = true;
  }
  // For `run --once`: its poll was put off, or it stopped for lack of room and now there is some.
  bool could_go_on() const {
    return schedule_.state() == PollSchedule::State::put_off || (is_waiting_for_room() && !lack_of_room());
  }

 protected:
  struct Due {
    enum class Cause { schedule, notification, follow_up };

    Stopwatch::time_point time;  // The poll must find what was committed before this.
    Cause cause = Cause::schedule;
  };

  struct Polled {
    bool caught_up = true;
    std::optional<Error> lack_of_room;  // If that has ended the poll.
    std::string timezone;               // The server's.
    std::optional<Time> last_tick;
    std::optional<Stopwatch::time_point> follow_up_at;  // It has left some late rows to a poll at this time.
  };

  // The poll may fill in the health's oldest transaction. It may throw PutOff.
  virtual Polled poll(const state::JobRow& row, Due due, state::Health& health) = 0;

  // Does a little of what can wait for the time between two polls. Gives when it wants to go on, if it does.
  virtual std::optional<Stopwatch::time_point> between_polls() { return std::nullopt; }
  // This ends every run(), however that went.
  virtual void end_run() {}

  bool is_poll_due() const { return requested_ || schedule_.is_due(job_->clock()); }
  const PollSchedule& schedule() const { return schedule_; }
  bool is_waiting_for_room() const { return schedule_.state() == PollSchedule::State::waiting_for_room; }
  std::optional<Error> lack_of_room() const;
  Time next_tick(Time after, const std::string& server_zone) const;

  const std::shared_ptr<RunningJob> job_;
  const JobConfig& config_;
  const std::shared_ptr<JobRecord> record_;

 private:
  void take_over(const state::Health& health);
  bool has_missed_a_poll(const state::Health& health) const;
  std::optional<Due> take_due(Moment now);
  void poll_if_due(state::Health& health);
  void save_notes(const Polled& polled);
  void wait_for_room(const Error& lack);
  void put_off(const PutOff& reason);
  void report(state::JobState state, const std::exception& failure, bool is_quiet = false);

  PollSchedule schedule_;
  std::optional<state::JobRow> row_;  // It is read at the first run, and again after a failure.
  Due last_due_;
  std::optional<Stopwatch::time_point> follow_up_at_;
  std::optional<Moment> woken_;  // The main loop gives the same moment to all jobs whose time has come.
  std::atomic<bool> requested_ = false;
  std::atomic<Stopwatch::time_point> requested_at_;
  int times_superseded_ = 0;
};

}  // namespace rowcall
