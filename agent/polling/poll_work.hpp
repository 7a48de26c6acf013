#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "agent/pipeline/running_job.hpp"
#include "agent/polling/job_record.hpp"
#include "agent/polling/watched_table.hpp"

namespace rowcall {

// Polls a job's tables by its interval or schedule, or with no table fires at each tick, and keeps its
// health.
class PollWork : public Work {
 public:
  // Jobs that share `first_poll` keep in step, and so share their readings of the database's activity.
  PollWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
           Stopwatch::time_point first_poll);

  Wake run() override;
  bool went_well() override;

  // From any thread: the next run() polls, whatever the time.
  void request_poll() {
    requested_at_ = Stopwatch::now();
    requested_ = true;
  }
  // For `run --once`: it stopped for lack of room, and now there is some.
  bool could_go_on();

 private:
  void take_over();
  bool is_due();
  void poll(state::Health& health);
  bool poll_tables(pg::Connection& connection, state::Health& health);
  void fire_tick();
  void finish_poll(bool caught_up, const std::string& timezone, Time began);
  std::string zone_without_table();
  bool is_catching_up(const state::Health& health) const;
  Time next_tick(Time after) const;
  std::optional<Error> lack_of_room() const;
  void report(state::Health health, const std::string& state, const std::exception& failure);
  Wake next_wake();

  std::shared_ptr<RunningJob> job_;
  const JobConfig& config_;
  std::shared_ptr<JobRecord> record_;
  std::deque<WatchedTable> tables_;
  std::size_t first_table_;
  std::optional<state::JobRow> row_;  // Read at the first run.

  Stopwatch::time_point next_poll_;
  std::optional<Time> next_tick_;
  std::atomic<bool> requested_ = false;
  std::atomic<Stopwatch::time_point> requested_at_;
  std::optional<Stopwatch::time_point> next_try_;  // While a poll is failing or waiting.
  Duration pause_{0};
  bool waiting_ = false;
  std::optional<std::int64_t> rows_left_;  // Of max_rows_per_poll, for a poll that has to wait.
  bool polled_ = false;
};

}  // namespace rowcall
