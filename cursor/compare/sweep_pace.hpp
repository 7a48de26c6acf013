#pragma once

#include <optional>

#include "cursor/catalog/table_spec.hpp"

namespace rowcall {

// How much of a connection a sweep may claim.
enum class SweepNeed {
  guess,  // Something was committed, but the statistics, which are late, show no write of this table.
  share,  // It has its share of a connection.
  now,
};

// Tells when a table is to be swept. It is pure, and is told the time.
// The server's count of writes brings a sweep forward. Without it, a commit is only guessed to concern the
// table, ever less often while the guesses are wrong, but at least once in `longest_wait_for_sweep`.
class SweepPace {
 public:
  // What is known of the time since the last sweep began.
  enum class Evidence {
    none,        // Nothing was committed.
    unreported,  // Something was, but the table's count of writes is the same.
    unknown,     // The count is the same, but the rows can change without a write.
    written,
  };

  struct Facts {
    Time now;
    Time ended;  // The last sweep did so then. If this is not set, the next one cannot wait.
    Evidence evidence = Evidence::none;
    std::optional<Duration> every;  // Without this, sweeps are as frequent as the share allows.
    bool is_small = false;          // The catalog estimates a few pages of rows.
  };

  // Gives nothing if no sweep is to begin. With `every`, the need is never `now`.
  std::optional<SweepNeed> need(const Facts& facts) const;
  // To sweep it at every poll costs less than a late change is worth.
  bool is_cheap(bool is_small) const;

  void note_work(Duration took) { spent_ += took; }
  void note_changes() { has_found_ = true; }
  // With `is_typical`, the next sweep is likely to cost as much.
  void note_end(Evidence evidence, bool is_typical);

 private:
  bool may_guess(Duration waited) const;

  Duration spent_{0};  // On the present sweep.
  bool has_found_ = false;
  std::optional<Duration> last_cost_;
  Duration cost_{0};  // The lesser of the last two, since any one sweep may be held up.
  int wrong_guesses_ = 0;
};

}  // namespace rowcall
