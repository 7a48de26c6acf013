#include "agent/delivery/retry_policy.hpp"

#include <doctest/doctest.h>

#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

struct Policy {
  SinkSettings sink{.retry = {10s, 100s}};
  RetryPolicy policy{sink, std::nullopt, dawn, 1};
  state::Run run;

  Duration pause_at(Moment now) const {
    const auto end = policy.paused_until(now);
    return end ? end->wall - now.wall : 0s;
  }
};

TEST_CASE_FIXTURE(Policy, "a run waits out each entry of `retry`, with up to a tenth more, and then fails") {
  for (const Duration wait : sink.retry) {
    CHECK_FALSE(policy.is_last_try(run));
    policy.count_failure(run, false, true, dawn.wall);
    CHECK_FALSE(run.failed);
    CHECK(run.due >= dawn.wall + wait);
    CHECK(run.due <= dawn.wall + wait * 11 / 10);
  }
  CHECK(policy.is_last_try(run));
  policy.count_failure(run, false, true, dawn.wall);
  CHECK(run.failed);
  CHECK(run.tries == 3);
  CHECK_FALSE(run.due);
  CHECK(pause_at(dawn) == 0s);
}

TEST_CASE_FIXTURE(Policy, "the runs of a batch get no jitter") {
  sink.batch = 10;
  policy.count_failure(run, false, true, dawn.wall);
  CHECK(run.due == dawn.wall + 10s);
}

TEST_CASE_FIXTURE(Policy, "a failure for good is final, and counts as a try only if one was made") {
  policy.count_failure(run, true, false, dawn.wall);
  CHECK(run.failed);
  CHECK(run.tries == 0);
  policy.count_failure(run, true, true, dawn.wall);
  CHECK(run.tries == 1);
}

TEST_CASE_FIXTURE(Policy, "the pause of an outage doubles up to a minute, and starts small again after it") {
  Moment now = dawn;
  for (const int pause : {250, 500, 1000, 2000, 4000, 8000, 16000, 32000, 60000, 60000}) {
    CHECK(policy.back_off(std::nullopt, now));
    CHECK(pause_at(now) == Duration(pause));
    now = now + Duration(pause);
  }
  CHECK(policy.in_outage());
  CHECK(policy.end_outage(now));
  CHECK_FALSE(policy.in_outage());
  policy.back_off(std::nullopt, now);
  CHECK(pause_at(now) == 250ms);
}

TEST_CASE_FIXTURE(Policy, "tries that end during a pause neither lengthen nor end it") {
  policy.back_off(std::nullopt, dawn);
  CHECK_FALSE(policy.back_off(std::nullopt, dawn + 100ms));
  CHECK_FALSE(policy.end_outage(dawn + 100ms));
  CHECK(pause_at(dawn + 100ms) == 150ms);
}

TEST_CASE_FIXTURE(Policy, "a clock that is set back lengthens no pause") {
  policy.back_off(std::nullopt, dawn);
  CHECK_FALSE(policy.paused_until({dawn.steady + 250ms, dawn.wall - 1h}));
  policy.back_off(5s, dawn + 1s);
  CHECK(policy.paused_until({dawn.steady + 5s, dawn.wall - 1h}));
  CHECK_FALSE(policy.paused_until({dawn.steady + 6s, dawn.wall - 1h}));
}

TEST_CASE_FIXTURE(Policy, "the longest Retry-After holds, within bounds, and also for the next agent") {
  policy.back_off(0s, dawn);
  CHECK(pause_at(dawn) == 250ms);
  policy.back_off(120s, dawn);
  policy.back_off(5s, dawn);
  CHECK(policy.not_before() == dawn.wall + 120s);
  CHECK(RetryPolicy(sink, policy.not_before(), dawn + 20s, 1).paused_until(dawn + 119s));
  policy.back_off(100h, dawn);
  CHECK(pause_at(dawn) == 24h);
  policy.end_outage(dawn + 24h);
  CHECK_FALSE(policy.not_before());
}

}  // namespace
}  // namespace rowcall::testing
