#include "agent/polling/poll_schedule.hpp"

#include <algorithm>

namespace rowcall {
namespace {

constexpr Duration first_poll_pause{1000};
constexpr Duration room_check{100};
constexpr Duration pause_after_command{250};

}  // namespace

bool PollSchedule::is_due(Moment now) const {
  return state_ == State::starting || state_ == State::put_off || wake_.has_come(now);
}

Stopwatch::time_point PollSchedule::due_since(Moment now) const {
  const bool on_grid = settings_.interval && (state_ == State::starting || state_ == State::resting);
  return on_grid ? std::min(next_poll_, now.steady) : now.steady;
}

bool PollSchedule::has_waited_long() const {
  return waited_ > first_poll_pause;
}

void PollSchedule::rest_until(Time tick) {
  state_ = State::resting;
  wake_ = {.at = tick};
}

void PollSchedule::poll_ended(Moment now, bool caught_up, std::optional<Time> next_tick) {
  state_ = State::resting;
  catching_up_ = !caught_up;
  pause_ = waited_ = Duration(0);
  wake_ = {.at = next_tick};
  if (!settings_.interval) return;
  if (now.steady >= next_poll_)
    next_poll_ += ((now.steady - next_poll_) / *settings_.interval + 1) * *settings_.interval;
  wake_.after = next_poll_;
}

void PollSchedule::poll_failed(Moment now) {
  pause_ = std::min(std::max(2 * pause_, first_poll_pause), settings_.longest_pause);
  try_again(State::backing_off, now + pause_);
}

void PollSchedule::ran_out_of_room(Moment now) {
  waited_ += room_check;
  try_again(State::waiting_for_room, now + room_check);
}

void PollSchedule::put_off(Moment now, Duration pause) {
  state_ = State::put_off;
  wake_ = {now.steady + pause};
}

void PollSchedule::poll_was_cut_short(Moment now) {
  try_again(State::backing_off, now + pause_after_command);
}

void PollSchedule::try_again(State state, Moment time) {
  state_ = state;
  catching_up_ = true;
  wake_ = {time.steady};
}

}  // namespace rowcall
