#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/event_log.hpp"
#include "agent/state/runs.hpp"
#include "agent/state/timers.hpp"

namespace rowcall {

// An event's way into its job's log: debounce, then the conditions, then `delay` or `due`.
// It lives within one transaction of the state file.
class Intake {
 public:
  // `server_zone` is that of the job's database server, if the caller has just seen it.
  Intake(state::Sqlite& state, std::int64_t job, const JobConfig& config,
         const std::string& server_zone = {});

  Time time() const { return time_; }
  state::Timers& timers() { return timers_; }
  // For an event whose id must be known beforehand; others get theirs when they need one.
  EventId new_id() { return log_.new_id(); }

  void add(Event event);
  // Straight into the log, past every condition and timer.
  void run_now(Event event);
  // Shows in `runs` that this event will not run.
  void skip(Event event, std::string why);
  // For `replace_pending`, whether or not the delete fires.
  void note_deletion(const Event& event);
  // Moves on some of the timers that are due by then. False if there were none.
  bool release(state::TimerKind kind, Time due_by);

  // Must come before the commit.
  void finish();

 private:
  void debounce(Event event);
  void admit(Event event);
  void schedule(Event event);
  void cancel_planned(const Event& event, const std::string& why);
  void identify(Event& event);

  state::Sqlite& state_;
  std::int64_t job_;
  const JobConfig& config_;
  std::string timezone_;
  Time time_ = now();
  state::LogWriter log_;
  state::Timers timers_;
  std::vector<state::FinishedRun> skipped_;
};

}  // namespace rowcall
