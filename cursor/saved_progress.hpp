#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// Knows what the store holds, provided that the caller has committed every checkpoint so far.
class SavedProgress {
 public:
  // Gives nothing before the first poll. For a reset, which cures it, a damaged progress counts as none.
  std::optional<Progress> load(CursorStore& store, bool is_reset);
  // Gives nothing if there is nothing to save. With `may_lag`, watermarks that have only moved on are not.
  std::optional<Checkpoint> checkpoint(Progress progress, CursorEdit edit, bool has_changes, bool is_durable,
                                       bool may_lag = false);

  bool saves_each_sweep = false;  // Even one that has found nothing, soon after the last.

 private:
  bool is_worth_saving(const Progress& progress) const;
  bool has_only_moved_on(const Progress& progress) const;

  std::int64_t revision_ = 0;
  std::optional<Progress> saved_;
};

}  // namespace rowcall
