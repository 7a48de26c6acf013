#include "agent/runtime/sweep_share.hpp"

#include <doctest/doctest.h>

#include <numeric>

namespace rowcall {
namespace {

using namespace std::chrono_literals;

// Each job always has a sweep of this cost to do, and asks once a second. Gives each one's percent of an
// hour.
std::vector<double> percents_of(const std::vector<Duration>& costs, SweepNeed need) {
  SweepShare share;
  std::vector<Stopwatch::time_point> rested(costs.size());
  std::vector<double> percents(costs.size());
  for (Stopwatch::time_point now(1h); now < Stopwatch::time_point(2h); now += 1s) {
    for (std::size_t job = 0; job < costs.size(); ++job) {
      if (now < rested[job] || !share.admits(need, now)) continue;
      share.charge(need, costs[job], now + costs[job]);
      rested[job] = share.end_turn(costs[job], now + costs[job]);
      percents[job] += 100.0 * costs[job] / 1h;
    }
  }
  return percents;
}

double sum_of(const std::vector<double>& percents) {
  return std::accumulate(percents.begin(), percents.end(), 0.0);
}

TEST_CASE("the sweeps of a database take under 5 % of a connection, however many jobs it has") {
  for (const int jobs : {1, 3, 300}) {
    const double percent = sum_of(percents_of(std::vector(jobs, 150ms), SweepNeed::share));
    CHECK((percent > 3 && percent < 5));
  }
  CHECK(sum_of(percents_of(std::vector(300, 20ms), SweepNeed::guess)) < 0.6);
}

TEST_CASE("a small table keeps its part of the share beside a large one") {
  for (const double percent : percents_of({2s, 150ms}, SweepNeed::share)) CHECK(percent > 1.4);
}

}  // namespace
}  // namespace rowcall
