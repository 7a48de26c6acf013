#include "agent/polling/poll_schedule.hpp"

#include <doctest/doctest.h>

#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

using State = PollSchedule::State;

PollSchedule every(Duration interval) {
  return PollSchedule({interval, std::min<Duration>(interval, 60s), dawn.steady});
}

PollSchedule by_ticks() {
  return PollSchedule({std::nullopt, 60s, dawn.steady});
}

TEST_CASE("polls keep to the grid of the first, and missed ones become one") {
  PollSchedule schedule = every(10s);
  CHECK(schedule.is_due(dawn));
  schedule.poll_ended(dawn + 3s, true, std::nullopt);
  CHECK_FALSE(schedule.is_due(dawn + 9999ms));
  CHECK(schedule.is_due(dawn + 10s));
  schedule.poll_ended(dawn + 47s, true, std::nullopt);
  CHECK(schedule.next_wake().after == (dawn + 50s).steady);
}

TEST_CASE("a poll that was asked for early leaves the grid alone") {
  PollSchedule schedule = every(10s);
  schedule.poll_ended(dawn, true, std::nullopt);
  CHECK(schedule.due_since(dawn + 4s) == (dawn + 4s).steady);
  schedule.poll_ended(dawn + 5s, true, std::nullopt);
  CHECK(schedule.next_wake().after == (dawn + 10s).steady);
}

TEST_CASE("jobs that are on time ask for the same moment, but one that retries asks for the present") {
  PollSchedule schedule = every(10s);
  schedule.poll_ended(dawn, true, std::nullopt);
  CHECK(schedule.due_since(dawn + 10200ms) == (dawn + 10s).steady);
  schedule.poll_failed(dawn + 11s);
  CHECK(schedule.due_since(dawn + 12s) == (dawn + 12s).steady);
}

TEST_CASE("a poll that is put off stays due, and does not make its job one that is catching up") {
  PollSchedule schedule = every(10s);
  schedule.poll_ended(dawn, true, std::nullopt);
  schedule.put_off(dawn + 10s, 1s);
  CHECK(schedule.is_due(dawn + 10s));
  CHECK(schedule.next_wake().after == (dawn + 11s).steady);
  CHECK_FALSE(schedule.is_catching_up());
}

TEST_CASE("an interval ignores the wall clock") {
  PollSchedule schedule = every(10s);
  schedule.poll_ended(dawn, true, std::nullopt);
  CHECK_FALSE(schedule.is_due({dawn.steady + 1s, dawn.wall + 1h}));
  CHECK(schedule.is_due({dawn.steady + 10s, dawn.wall - 1h}));
}

TEST_CASE("a tick goes by the wall clock") {
  PollSchedule schedule = by_ticks();
  schedule.rest_until(dawn.wall + 1h);
  CHECK_FALSE(schedule.is_due({dawn.steady + 2h, dawn.wall + 59min}));
  CHECK(schedule.is_due({dawn.steady, dawn.wall + 1h}));
  schedule.poll_ended(dawn + 1h, true, dawn.wall + 2h);
  CHECK(schedule.next_wake().at == dawn.wall + 2h);
  CHECK_FALSE(schedule.next_wake().after);
}

TEST_CASE("a job with neither an interval nor ticks polls once") {
  PollSchedule schedule = by_ticks();
  schedule.poll_ended(dawn, true, std::nullopt);
  CHECK_FALSE(schedule.is_due(dawn + 1000h));
}

TEST_CASE("the pause after a failure doubles up to its limit, and a good poll forgets it") {
  PollSchedule schedule = every(5s);
  for (const Duration pause : {1s, 2s, 4s, 5s, 5s}) {
    schedule.poll_failed(dawn);
    CHECK(schedule.state() == State::backing_off);
    CHECK(schedule.next_wake().after == (dawn + pause).steady);
  }
  schedule.poll_ended(dawn, true, std::nullopt);
  schedule.poll_failed(dawn);
  CHECK(schedule.is_due({dawn.steady + 1s, dawn.wall - 1h}));
}

TEST_CASE("a wait for room is long after a second, and leaves the pause after a failure short") {
  PollSchedule schedule = every(60s);
  for (int check = 0; check < 10; ++check) schedule.ran_out_of_room(dawn);
  CHECK(schedule.state() == State::waiting_for_room);
  CHECK_FALSE(schedule.has_waited_long());
  schedule.ran_out_of_room(dawn);
  CHECK(schedule.has_waited_long());
  schedule.poll_failed(dawn);
  CHECK(schedule.is_due(dawn + 1s));
}

TEST_CASE("a job is catching up from any poll that left something unread until one that did not") {
  PollSchedule schedule = every(1s);
  CHECK(schedule.is_catching_up());
  schedule.assume_caught_up();
  CHECK_FALSE(schedule.is_catching_up());
  for (const auto mishap :
       {&PollSchedule::poll_failed, &PollSchedule::ran_out_of_room, &PollSchedule::poll_was_cut_short}) {
    (schedule.*mishap)(dawn);
    CHECK(schedule.is_catching_up());
    schedule.poll_ended(dawn, false, std::nullopt);
    CHECK(schedule.is_catching_up());
    schedule.poll_ended(dawn, true, std::nullopt);
    CHECK_FALSE(schedule.is_catching_up());
  }
}

}  // namespace
}  // namespace rowcall::testing
