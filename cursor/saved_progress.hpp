#pragma once

#include <memory>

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
  // Between polls this keeps only how the saved progress differs from the caller's, which must stay as it is.
  void rest(const Progress& progress);
  void resume(const Progress& progress);

  bool saves_each_sweep = false;  // Even one that has found nothing, soon after the last.

 private:
  // The parts in which a progress may be ahead without being saved.
  struct Lag {
    Watermarks watermarks;
    SweepRecord sweeps;
    Uncommitted unswept;

    static Lag of(const Progress& progress);
    Progress put_into(Progress progress) const;
    bool operator==(const Lag&) const = default;
  };

  bool is_worth_saving(const Progress& progress) const;
  bool has_only_moved_on(const Progress& progress) const;

  std::int64_t revision_ = 0;
  std::unique_ptr<Progress> saved_;
  bool is_resting_ = false;  // Then the saved progress is the caller's,
  Boxed<Lag> lag_;           // but for this.
};

}  // namespace rowcall
