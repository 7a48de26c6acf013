#include "agent/delivery/pacer.hpp"

#include <doctest/doctest.h>

#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

struct Paced {
  Pacer pacer{200ms, std::nullopt, dawn};
  const int a = 0, b = 0, c = 0;

  // Zero if the sender is admitted.
  Duration wait_of(const int& sender, Moment now) {
    const auto turn = pacer.admit(&sender, now);
    return turn ? std::chrono::ceil<Duration>(turn->steady - now.steady) : 0ms;
  }
};

TEST_CASE_FIXTURE(Paced, "admissions are a gap apart, however late or idle the sender was") {
  CHECK(wait_of(a, dawn) == 0ms);
  CHECK(wait_of(a, dawn + 50ms) == 150ms);
  CHECK(wait_of(a, dawn + 230ms) == 0ms);
  CHECK(wait_of(a, dawn + 400ms) == 30ms);
  CHECK(wait_of(a, dawn + 1h) == 0ms);
  CHECK(wait_of(a, dawn + 1h) == 200ms);
}

TEST_CASE_FIXTURE(Paced, "senders take turns") {
  CHECK(wait_of(a, dawn) == 0ms);
  CHECK(wait_of(b, dawn) == 200ms);
  CHECK(wait_of(c, dawn) == 400ms);
  CHECK(wait_of(a, dawn + 200ms) == 400ms);
  CHECK(wait_of(b, dawn + 200ms) == 0ms);
  SUBCASE("one that leaves gives up its turn") {
    pacer.leave(&c);
    CHECK(wait_of(a, dawn + 400ms) == 0ms);
  }
  SUBCASE("one that stays away loses it") {
    CHECK(wait_of(a, dawn + 600ms) == 0ms);
    CHECK(wait_of(a, dawn + 800ms) == 0ms);
  }
}

TEST_CASE_FIXTURE(Paced, "a high rate is kept on average by a sender that wakes every few milliseconds") {
  pacer.set_gap(std::chrono::microseconds(100));
  int admitted = 0;
  for (Duration time = 0ms; time <= 1s; time += 5ms) {
    while (wait_of(a, dawn + time) == 0ms) ++admitted;
  }
  CHECK(admitted >= 10'000);
  CHECK(admitted <= 10'200);
}

TEST_CASE_FIXTURE(Paced, "the gap outlasts a restart and a clock that is set back, and passes in a suspend") {
  Pacer restarted(1h, dawn.wall - 10min, dawn);
  CHECK(restarted.admit(&a, dawn + 49min));
  CHECK_FALSE(restarted.admit(&a, dawn + 51min));
  CHECK(restarted.admit(&a, {dawn.steady + 52min, dawn.wall - 5h})->steady == dawn.steady + 111min);
  CHECK_FALSE(restarted.admit(&a, {dawn.steady + 53min, dawn.wall - 3h}));
}

}  // namespace
}  // namespace rowcall::testing
