#include "agent/state/reports/outlook.hpp"

#include <doctest/doctest.h>

namespace rowcall::state {
namespace {

using namespace std::chrono_literals;
using Keys = std::vector<std::string>;

// One try begins in each second.
Time note_tries(Pace& pace, Time time, int count, Duration each, std::int64_t runs) {
  for (; count > 0; --count, time += 1s) pace.note_try(time, time + each, runs, 0s);
  return time;
}

TEST_CASE("a sink's rate is that of about its last minute of work") {
  Pace pace;
  CHECK_FALSE(pace.runs_per_second(Time(1h)));
  Time time = note_tries(pace, Time(1h), 600, 1s, 100);
  CHECK(*pace.runs_per_second(time) == doctest::Approx(100).epsilon(0.05));
  time = note_tries(pace, time, 240, 1s, 10);
  CHECK(*pace.runs_per_second(time) == doctest::Approx(10).epsilon(0.1));
  CHECK_FALSE(pace.runs_per_second(time + 1min));
  time = note_tries(pace, time + 1min, 3, 1s, 50);
  CHECK(*pace.runs_per_second(time) == doctest::Approx(50));
}

TEST_CASE("a delivery counts under the first bound that it does not pass, and is saved") {
  Pace pace;
  for (const Duration delay : {-5ms, 10ms, 11ms, Duration(100h)})
    pace.note_delivery(Time(1h), Time(1h) + delay);
  CHECK((pace.delays[0] == 2 && pace.delays[1] == 1 && pace.delays.back() == 1));
  CHECK(pace.sum_of_delays == 100h + 21ms);
  note_tries(pace, Time(1h), 2, 1s, 3);
  CHECK(Pace::from_numbers(pace.numbers()) == pace);
  CHECK(Pace::from_numbers({}) == Pace());
}

TEST_CASE("an outlook names the keys that bound a sink") {
  const auto outlook = [](Duration each, std::int64_t runs, const HealthSettings::Sink& settings) {
    SinkReport sink{.pending = 600};
    return outlook_of(sink, settings, note_tries(sink.pace, Time(1h), 10, each, runs)).value();
  };
  CHECK(outlook(1s, 10, {}).time_left == 1min);
  CHECK(outlook(1s, 1, {}).bounds == Keys{"concurrency"});
  CHECK(outlook(1s, 10, {.batch = 10}).bounds == Keys{"concurrency", "batch"});
  CHECK(outlook(1s, 2, {.batch = 10}).bounds == Keys{"concurrency"});
  CHECK(outlook(1s, 1, {.concurrency = 8}).bounds.empty());
  CHECK(outlook(10ms, 1, {.has_rate = true}).bounds == Keys{"rate"});
}

}  // namespace
}  // namespace rowcall::state
