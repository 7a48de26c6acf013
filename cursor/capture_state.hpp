#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// The progress of a captured table, and what of it the store has.
class CaptureState {
 public:
  // The store outlives it.
  explicit CaptureState(CursorStore& store) : store_(store) {}

  // A reset does without a progress that is damaged.
  void load(bool is_reset);
  // A poller has saved meanwhile.
  void follow_revision() { revision_ = store_.load().revision; }
  Checkpoint checkpoint(CursorEdit edit = {}, bool is_durable = false);
  bool is_worth_saving() const;
  void note_table(const TableSpec& spec, const TableShape& shape);

  bool has_started() const { return progress.capture && !progress.capture->log.empty(); }
  bool was_polled() const {
    return !progress.capture && !progress.awaited && !progress.identity.table.empty();
  }

  Progress progress;

 private:
  CursorStore& store_;
  Progress saved_;
  std::int64_t revision_ = 0;
};

}  // namespace rowcall
