#include "cursor/saved_progress.hpp"

#include <utility>

namespace rowcall {

std::optional<Progress> SavedProgress::load(CursorStore& store, bool is_reset) {
  const CursorStore::Saved stored = store.load();
  revision_ = stored.revision;
  saved_.reset();
  is_resting_ = false;
  try {
    if (stored.progress) saved_ = std::make_unique<Progress>(Progress::decode(*stored.progress));
  } catch (const Damaged&) {
    if (!is_reset) throw;
  }
  return saved_ ? std::optional(*saved_) : std::nullopt;
}

SavedProgress::Lag SavedProgress::Lag::of(const Progress& progress) {
  return {progress.cursor ? progress.cursor->watermarks : Watermarks(), progress.sweeps(),
          progress.copy ? progress.copy->unswept : Uncommitted()};
}

Progress SavedProgress::Lag::put_into(Progress progress) const {
  if (progress.cursor) progress.cursor->watermarks = watermarks;
  if (progress.copy) progress.copy->unswept = unswept;
  progress.sweeps() = sweeps;
  return progress;
}

void SavedProgress::rest(const Progress& progress) {
  if (!saved_) return;
  Lag lag = Lag::of(*saved_);
  if (lag.put_into(progress) != *saved_) return;
  is_resting_ = true;
  lag_.reset();
  if (lag != Lag::of(progress)) lag_ = std::move(lag);
  saved_.reset();
}

void SavedProgress::resume(const Progress& progress) {
  if (std::exchange(is_resting_, false))
    saved_ = std::make_unique<Progress>(lag_ ? lag_->put_into(progress) : progress);
}

// Sweeps may come at every poll, so one that found nothing is saved only now and then. A state on the watched
// server would otherwise cause the next sweep with each of these writes. The saved one stays true meanwhile.
bool SavedProgress::is_worth_saving(const Progress& progress) const {
  if (!saved_ || progress == *saved_) return !saved_;
  const SweepRecord& saved = saved_->sweeps();
  const SweepRecord& record = progress.sweeps();
  if (progress.copy.has_value() != saved_->copy.has_value() || saved.overdue_at ||
      record.last.storage != saved.last.storage)
    return true;
  Progress renewed = *saved_;
  renewed.sweeps().overdue_at = record.overdue_at;
  if (!saves_each_sweep && std::chrono::abs(record.ended - saved.ended) < std::chrono::minutes(1)) {
    renewed.sweeps() = record;
    renewed.partitions.swept_below = progress.partitions.swept_below;
    if (renewed.copy) renewed.copy->unswept = progress.copy->unswept;
  }
  return progress != renewed;
}

// Older watermarks only make the poll after a restart look further back, as those of any crash do.
bool SavedProgress::has_only_moved_on(const Progress& progress) const {
  if (!progress.cursor || !saved_ || !saved_->cursor) return false;
  Progress moved = *saved_;
  moved.cursor->watermarks = progress.cursor->watermarks;
  return moved == progress;
}

std::optional<Checkpoint> SavedProgress::checkpoint(Progress progress, CursorEdit edit, bool has_changes,
                                                    bool is_durable, bool may_lag) {
  // Every poll rereads from `safe` anyway. To save that would make an idle poll write.
  if (progress.cursor) progress.cursor->watermarks.drop_implied_reread();
  if (!has_changes && edit.is_empty() && !is_durable &&
      (!is_worth_saving(progress) || (may_lag && has_only_moved_on(progress))))
    return std::nullopt;
  saved_ = std::make_unique<Progress>(std::move(progress));
  return Checkpoint{saved_->encode(), revision_++, std::move(edit), is_durable};
}

}  // namespace rowcall
