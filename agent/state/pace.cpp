#include "agent/state/pace.hpp"

#include <algorithm>

namespace rowcall::state {
namespace {

constexpr Duration pause_of_an_idle_sink = std::chrono::seconds(2);
constexpr Duration longest_window = std::chrono::minutes(1);
// Halving fewer would round away too much.
constexpr std::int64_t fewest_tries_to_halve = 20;
constexpr Duration shortest_lifetime_of_a_rate = std::chrono::seconds(10);

}  // namespace

void Pace::note_delivery(Time found, Time time, std::int64_t count) {
  const Duration delay = std::max(time - found, Duration(0));
  delays.at(std::ranges::lower_bound(delay_bounds, delay.count()) - delay_bounds.begin()) += count;
  sum_of_delays += count * delay;
}

void Pace::note_try(Time start, Time end, std::int64_t its_runs, Duration gap) {
  if (start > ended + pause_of_an_idle_sink + 2 * gap || end < ended) {
    began = start;
    runs = tries = 0;
    time_in_tries = {};
  } else if (ended - began > longest_window && tries >= fewest_tries_to_halve) {
    began += (ended - began) / 2;
    runs /= 2;
    tries /= 2;
    time_in_tries /= 2;
  }
  ended = end;
  runs += its_runs;
  ++tries;
  time_in_tries += end - start;
}

std::optional<double> Pace::runs_per_second(Time time) const {
  if (tries == 0 || time <= began ||
      time - ended > std::max(shortest_lifetime_of_a_rate, 3 * (ended - began) / tries))
    return std::nullopt;
  return static_cast<double>(runs) / std::chrono::duration<double>(time - began).count();
}

double Pace::tries_in_flight() const {
  return std::chrono::duration<double>(time_in_tries) / std::max(ended - began, Duration(1));
}

std::vector<std::int64_t> Pace::numbers() const {
  std::vector<std::int64_t> all{
      sum_of_delays.count(), began.time_since_epoch().count(), ended.time_since_epoch().count(), runs, tries,
      time_in_tries.count()};
  all.insert(all.end(), delays.begin(), delays.end());
  return all;
}

Pace Pace::from_numbers(const std::vector<std::int64_t>& numbers) {
  if (numbers.size() != Pace().numbers().size()) return {};
  Pace pace{{},         Duration(numbers[0]), Time(Duration(numbers[1])), Time(Duration(numbers[2])),
            numbers[3], numbers[4],           Duration(numbers[5])};
  std::copy(numbers.end() - std::ssize(pace.delays), numbers.end(), pace.delays.begin());
  return pace;
}

}  // namespace rowcall::state
