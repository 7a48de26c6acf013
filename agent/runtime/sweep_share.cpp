#include "agent/runtime/sweep_share.hpp"

namespace rowcall {
namespace {

constexpr int rest_per_work = 24;
// Guesses that find nothing are what idle tables cost, and have a far smaller share.
constexpr int rest_per_guess = 200;
constexpr Duration guesses_in_advance(500);

}  // namespace

// The rests alone would let any number of jobs take their first turn at once.
bool SweepShare::admits(SweepNeed need, Stopwatch::time_point now) {
  const std::lock_guard lock(mutex_);
  if (need == SweepNeed::guess && guesses_paid_at_ > now + rest_per_guess * guesses_in_advance) return false;
  return need == SweepNeed::now || paid_at_ <= now + rest_per_work * 2 * longest_turn;
}

void SweepShare::charge(SweepNeed need, Stopwatch::duration took, Stopwatch::time_point now) {
  const std::lock_guard lock(mutex_);
  paid_at_ = std::max(paid_at_, now - took) + (rest_per_work + 1) * took;
  if (need == SweepNeed::guess) guesses_paid_at_ = std::max(guesses_paid_at_, now) + rest_per_guess * took;
}

Stopwatch::time_point SweepShare::end_turn(Stopwatch::duration took, Stopwatch::time_point now) {
  const std::lock_guard lock(mutex_);
  rests_.erase(rests_.begin(), rests_.upper_bound(now));
  const auto rest = ((rest_per_work + 1) * (std::ssize(rests_) + 1) - 1) * took;
  return *rests_.insert(now + std::min<Stopwatch::duration>(rest, longest_wait_for_sweep));
}

}  // namespace rowcall
