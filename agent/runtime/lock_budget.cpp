#include "agent/runtime/lock_budget.hpp"

#include <algorithm>
#include <utility>

namespace rowcall {
namespace {

constexpr Duration long_turn{2000};
constexpr Duration turn_check{1000};

PutOff awaited_turn(Duration pause) {
  return {Error("the poll waits for its turn"), pause};
}

}  // namespace

LockBudget& LockBudget::of_process() {
  static LockBudget budget;
  return budget;
}

// The caller runs the function once it has let go of the mutex. It is empty if nobody waits.
std::function<void()> LockBudget::first_waiting(const std::string& server) const {
  const auto found = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.server == server && !entry.turn_began; });
  return found == entries_.end() ? nullptr : found->wake;
}

void LockBudget::Ticket::take_turn(const std::string& server, const LockCost& cost,
                                   Stopwatch::time_point time) {
  if (!cost.is_high()) return;
  std::unique_lock lock(budget_.mutex_);
  if (!entry_) entry_ = budget_.entries_.insert(budget_.entries_.end(), {.wake = wake_});
  Entry& own = **entry_;
  if (own.turn_began && own.server == server && own.locks >= cost.locks) return;
  // A job's turn is for the largest of its tables, or it might never get past the others.
  own = {server, std::max(own.locks, cost.locks), own.exceeds_allowance || cost.locks > cost.allowance(),
         std::nullopt, wake_};

  std::int64_t held = 0;
  bool is_first = true;
  bool is_past_own = false;
  for (const Entry& entry : budget_.entries_) {
    is_past_own |= &entry == &own;
    if (entry.server != server) continue;
    if (entry.turn_began) held += entry.locks;
    is_first &= is_past_own || entry.turn_began.has_value();
  }
  std::erase_if(budget_.resting_until_, [&](const auto& rest) { return rest.second <= time; });
  const auto rest = budget_.resting_until_.find(server);
  const bool is_resting = rest != budget_.resting_until_.end();
  was_refused_ = !is_first || is_resting || (held > 0 && held + own.locks > cost.allowance());
  if (was_refused_)
    throw awaited_turn(is_first && is_resting ? std::chrono::ceil<Duration>(rest->second - time)
                                              : turn_check);
  own.turn_began = time;
  // There may be room for the next one too.
  const auto wake_next = own.exceeds_allowance ? nullptr : budget_.first_waiting(server);
  lock.unlock();
  if (wake_next) wake_next();
}

void LockBudget::Ticket::give_way(Stopwatch::time_point time) {
  if (!entry_) return;
  std::unique_lock lock(budget_.mutex_);
  Entry& own = **entry_;
  const auto wake_next = budget_.first_waiting(own.server);
  if (!wake_next || !own.turn_began || time - *own.turn_began < long_turn) return;
  own.turn_began.reset();
  budget_.entries_.splice(budget_.entries_.end(), budget_.entries_, *entry_);
  was_refused_ = true;
  lock.unlock();
  wake_next();
  throw awaited_turn(turn_check);
}

void LockBudget::Ticket::end_run(Stopwatch::time_point time) {
  if (!std::exchange(was_refused_, false)) leave(time);
}

void LockBudget::Ticket::leave(Stopwatch::time_point time) {
  if (!entry_) return;
  std::unique_lock lock(budget_.mutex_);
  const Entry own = std::move(**entry_);
  budget_.entries_.erase(*entry_);
  entry_.reset();
  if (rests_ && own.exceeds_allowance && own.turn_began) {
    budget_.resting_until_[own.server] =
        time + std::min<Stopwatch::duration>(time - *own.turn_began, long_turn);
  }
  const auto wake_next = budget_.first_waiting(own.server);
  lock.unlock();
  if (wake_next) wake_next();
}

}  // namespace rowcall
