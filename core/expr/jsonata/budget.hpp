#pragma once

#include <cstddef>
#include <optional>

#include "core/time.hpp"

namespace rowcall::jsonata {

// What one evaluation may use. Going past a limit throws Error.
class Budget {
 public:
  static constexpr std::size_t max_steps = 10'000'000;
  static constexpr std::size_t max_bytes = std::size_t{256} << 20;
  static constexpr int max_depth = 1500;
  // Steps differ in cost, so time is limited as well.
  static constexpr std::chrono::seconds max_time{10};

  // One level of recursion, for as long as it lives.
  class Level {
   public:
    explicit Level(Budget& budget) : budget_(budget) {
      budget.step();
      if (++budget.depth_ > max_depth) too_deep();
    }
    Level(const Level&) = delete;
    ~Level() { --budget_.depth_; }

   private:
    Budget& budget_;
  };

  void step() {
    if (++steps_ % steps_between_checks == 0) check();
  }
  // Counts what is about to be built. Nothing is given back.
  void spend(std::size_t bytes) {
    if (bytes > max_bytes - bytes_) too_large();
    bytes_ += bytes;
  }

  bool out_of_time();
  void check();

 private:
  static constexpr std::size_t steps_between_checks = 128;

  [[noreturn]] static void too_deep();
  [[noreturn]] static void too_large();

  std::size_t steps_ = 0;
  std::size_t bytes_ = 0;
  int depth_ = 0;
  std::optional<Stopwatch::time_point>
      start_;  // Set at the first check: short evaluations never read a clock.
};

}  // namespace rowcall::jsonata
