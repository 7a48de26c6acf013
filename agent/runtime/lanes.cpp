#include "agent/runtime/lanes.hpp"

namespace rowcall {
namespace {

// By pace. A poll that gives way loses what it has read ahead, so the longer ones do so less often.
constexpr std::array turns_of_polls{Duration(20), Duration(50), Duration(500), Duration(2000)};
constexpr Duration longest_prompt_run{250};
constexpr Duration turn_of_deliveries{500};
constexpr std::size_t most_jobs_of_a_sink = 256;

}  // namespace

Lanes Lanes::of_polls(WorkerPool& pool) {
  return Lanes(
      {&pool.lane("starting", 8), &pool.lane("prompt", 16), &pool.lane("busy", 6), &pool.lane("behind", 4)});
}

Lanes Lanes::of_sink(WorkerPool& pool, const std::string& sink) {
  WorkerPool::Lane* const lane = &pool.lane(sink, most_jobs_of_a_sink);
  return Lanes({lane, lane, lane, lane});
}

Lanes::Pace Lanes::after(Pace pace, const Run& run) {
  if (run.gave_way) return pace == Pace::prompt ? Pace::busy : Pace::behind;
  if (run.is_behind) return Pace::behind;
  return run.took <= longest_prompt_run ? Pace::prompt : Pace::busy;
}

bool Lanes::is_turn_over(Pace pace, Duration lasted) const {
  // With one lane, giving way leads nowhere, and helps only if the pool cannot add a thread.
  if (lanes_.front() == lanes_.back()) return lasted >= turn_of_deliveries && lane(pace).is_blocked();
  return lasted >= turns_of_polls.at(static_cast<std::size_t>(pace)) && lane(pace).has_waiting_tasks();
}

}  // namespace rowcall
