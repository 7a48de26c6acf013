#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "agent/runtime/moment.hpp"

namespace rowcall {

// When work wants to run again: by the stopwatch or by the wall clock, whichever comes first.
struct Wake {
  std::optional<Stopwatch::time_point> after;
  std::optional<Time> at;

  static Wake in(Duration pause) { return {Stopwatch::now() + pause}; }
  bool has_come(Moment now) const { return (after && now.steady >= *after) || (at && now.wall >= *at); }
};

// One of a job's activities: its polls, its timers, or its deliveries to one sink.
class Work {
 public:
  virtual ~Work() = default;

  // Does all that can be done now. Never throws, and may be called when there is nothing to do.
  virtual Wake run() = 0;
  // The same, until `is_turn_over` gives true; see gives_way().
  Wake run_a_turn(const std::function<bool()>& is_turn_over) {
    is_turn_over_ = &is_turn_over;
    const Wake next = run();
    is_turn_over_ = nullptr;
    return next;
  }
  // After a run: it has left much undone, so the next one is likely to be long.
  virtual bool is_behind() const { return false; }
  // After a run that has asked for no other: it holds nothing that a new one would not find in the state.
  virtual bool is_spent() { return false; }
  // For `run --once`, when it is idle: whether it left nothing undone.
  virtual bool went_well() = 0;

  // From any thread. It finishes what is in flight and starts nothing more; run() is called once more.
  void stop() { stopping_ = true; }
  bool stopping() const { return stopping_; }

  // Its strand gives it these, before the first run() and before one whose time has come.
  void set_waker(std::function<void()> waker) { waker_ = std::move(waker); }
  virtual void note_time_has_come(Moment /*now*/) {}

 protected:
  // Gives a function that has run() called again. Any thread may call it, even once the work is gone.
  const std::function<void()>& waker() const { return waker_; }
  // For run() to ask where it could end early. If so, it has had its turn and others are waiting: it should
  // end soon, and is then run again after them.
  bool gives_way() const { return is_turn_over_ != nullptr && (*is_turn_over_)(); }

 private:
  std::function<void()> waker_ = [] {};
  const std::function<bool()>* is_turn_over_ = nullptr;
  std::atomic<bool> stopping_ = false;
};

}  // namespace rowcall
