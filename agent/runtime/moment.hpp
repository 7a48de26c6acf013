#pragma once

#include "core/time.hpp"

namespace rowcall {

// One reading of both clocks. Dates go by the wall clock, and pauses by the stopwatch, which nobody can set.
struct Moment {
  Stopwatch::time_point steady;
  Time wall;

  static Moment now() { return {Stopwatch::now(), rowcall::now()}; }
  Moment operator+(Duration pause) const { return {steady + pause, wall + pause}; }
  // Either clock ends a pause, since the stopwatch stands still while the host is suspended.
  bool has_reached(const Moment& end) const { return steady >= end.steady || wall >= end.wall; }
  // How far the wall clock has been set back since then; below zero if it was set ahead.
  Duration set_back_since(const Moment& earlier) const {
    return std::chrono::duration_cast<Duration>(steady - earlier.steady) - (wall - earlier.wall);
  }
};

}  // namespace rowcall
