#pragma once

#include <optional>

#include "agent/runtime/work.hpp"

namespace rowcall {

// When a job polls next. It is pure: the caller gives the time, and says how each poll has ended.
// Polls by interval stay on the grid of the first one, however long they take, and missed ones become one.
// The job counts as catching up from any poll that leaves something unread until one that does not.
class PollSchedule {
 public:
  enum class State { starting, resting, backing_off, waiting_for_room, put_off };

  struct Settings {
    std::optional<Duration> interval;  // Nothing for a job that goes by ticks, or needs only one poll.
    Duration longest_pause;            // After a failure.
    Stopwatch::time_point first_poll;
  };

  explicit PollSchedule(Settings settings) : settings_(settings), next_poll_(settings.first_poll) {}

  State state() const { return state_; }
  Wake next_wake() const { return wake_; }
  bool is_due(Moment now) const;
  // A poll that starts now must find what was committed before this. Jobs that are on time get the same
  // answer, and so can share one reading of their database's activity.
  Stopwatch::time_point due_since(Moment now) const;
  bool is_catching_up() const { return catching_up_; }
  // In a long backfill it is normal for polls to outrun their sinks for a moment.
  bool has_waited_long() const;

  // Before the first poll: nothing is known to have been missed.
  void assume_caught_up() { catching_up_ = false; }
  // Also before the first poll: no poll is needed until this tick.
  void rest_until(Time tick);

  void poll_ended(Moment now, bool caught_up, std::optional<Time> next_tick);
  void poll_failed(Moment now);
  void ran_out_of_room(Moment now);
  // The poll could not have its table yet. It stays due, and the job is no more behind than it was.
  void put_off(Moment now, Duration pause);
  // A stop or a command has ended the poll. Nothing is wrong, so the next one comes soon.
  void poll_was_cut_short(Moment now);

 private:
  void try_again(State state, Moment time);

  const Settings settings_;
  State state_ = State::starting;
  bool catching_up_ = true;
  Stopwatch::time_point next_poll_;  // By the interval.
  Wake wake_;
  Duration pause_{0};   // The last one after a failure.
  Duration waited_{0};  // For room, since a poll last ended.
};

}  // namespace rowcall
