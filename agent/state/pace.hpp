#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/time.hpp"

namespace rowcall::state {

// How fast a sink delivers. It is pure, and saved with the sink's place, so that any host can show it.
struct Pace {
  // The counts are saved by their place here.
  static constexpr std::array<Duration::rep, 14> delay_bounds{
      10, 25, 50, 100, 250, 500, 1'000, 2'500, 5'000, 15'000, 60'000, 300'000, 1'800'000, 10'800'000};

  // Deliveries by the time since their event was found: up to each bound, and beyond the last.
  std::array<std::int64_t, delay_bounds.size() + 1> delays{};
  Duration sum_of_delays{0};

  // The latest tries, up to about a minute's, between which the sink was never idle.
  Time began;
  Time ended;
  std::int64_t runs = 0;
  std::int64_t tries = 0;
  Duration time_in_tries{0};

  void note_delivery(Time found, Time time, std::int64_t count = 1);
  // `gap` is the wait between two tries that the sink's `rate` asks for.
  void note_try(Time start, Time end, std::int64_t its_runs, Duration gap);

  // Nothing unless the sink is still at it.
  std::optional<double> runs_per_second(Time time) const;
  double tries_in_flight() const;

  std::vector<std::int64_t> numbers() const;
  static Pace from_numbers(const std::vector<std::int64_t>& numbers);
  bool operator==(const Pace&) const = default;
};

}  // namespace rowcall::state
