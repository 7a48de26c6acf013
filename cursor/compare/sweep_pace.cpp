#include "cursor/compare/sweep_pace.hpp"

#include <algorithm>
#include <utility>

namespace rowcall {

bool SweepPace::is_cheap(bool is_small) const {
  return cost_ <= Duration(is_small ? 250 : 20);
}

// After a costly sweep, the statistics would show a write before its rest had ended.
bool SweepPace::may_guess(Duration waited) const {
  if (cost_ > Duration(500)) return false;
  return wrong_guesses_ == 0 || waited >= std::max(24 * cost_, Duration(250)) * (1 << 2 * wrong_guesses_);
}

std::optional<SweepNeed> SweepPace::need(const Facts& facts) const {
  // A clock that has gone back may take long to get there again.
  const Duration waited = facts.now < facts.ended ? Duration::max() : facts.now - facts.ended;
  const bool is_late = waited >= longest_wait_for_sweep;
  if (facts.ended != Time() && facts.evidence == Evidence::none) return std::nullopt;
  if (!facts.every) {
    if (is_late) return SweepNeed::now;
    if (facts.evidence == Evidence::written) return SweepNeed::share;
    return may_guess(waited) ? std::optional(SweepNeed::guess) : std::nullopt;
  }
  const bool is_worth_it = facts.evidence != Evidence::unreported || is_late || is_cheap(facts.is_small) ||
                           waited >= 200 * cost_ || may_guess(waited);
  return waited >= *facts.every && is_worth_it ? std::optional(SweepNeed::share) : std::nullopt;
}

void SweepPace::note_end(Evidence evidence, bool is_typical) {
  constexpr int most_wrong_guesses = 6;
  const bool was_right = std::exchange(has_found_, false) || evidence == Evidence::written;
  wrong_guesses_ = was_right ? 0 : std::min(wrong_guesses_ + 1, most_wrong_guesses);
  const Duration spent = std::exchange(spent_, Duration(0));
  if (!is_typical) return;
  cost_ = std::min(spent, last_cost_.value_or(spent));
  last_cost_ = spent;
}

}  // namespace rowcall
