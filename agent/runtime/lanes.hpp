#pragma once

#include <array>

#include "agent/runtime/worker_pool.hpp"

namespace rowcall {

// The lanes among which a strand moves, by how its last run has gone.
class Lanes {
 public:
  enum class Pace { starting, prompt, busy, behind };

  struct Run {
    Duration took;
    bool gave_way = false;
    bool is_behind = false;  // It has ended by itself, but with much left to do.
  };

  // Long polls get few threads and take turns at those, so most are always left for the short ones.
  static Lanes of_polls(WorkerPool& pool);
  // The jobs of one sink share a lane, so a slow receiver holds up no other sink.
  static Lanes of_sink(WorkerPool& pool, const std::string& sink);

  static Pace after(Pace pace, const Run& run);
  WorkerPool::Lane& lane(Pace pace) const { return *lanes_.at(static_cast<std::size_t>(pace)); }
  // Whether a run that has lasted this long should give way.
  bool is_turn_over(Pace pace, Duration lasted) const;

 private:
  explicit Lanes(std::array<WorkerPool::Lane*, 4> lanes) : lanes_(lanes) {}

  std::array<WorkerPool::Lane*, 4> lanes_;
};

}  // namespace rowcall
