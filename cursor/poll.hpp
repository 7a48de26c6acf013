#pragma once

#include "cursor/mode.hpp"

namespace rowcall {

// One poll of a table that has just been observed. It calls the parts in their order, gives each its share of
// the progress, and passes on what they find.
class Poll {
 public:
  // The last two outlive it.
  Poll(const WatchedTable& table, Progress& progress, const Observation& seen);

  // With a `start`, the progress is new.
  Generator<Finds> run(const Activity& activity, const std::optional<Start>& start,
                       const PollRequest& request);
  // Fills in a new progress, and lists or copies the old rows.
  Generator<Finds> reset(const Activity& activity, const Start& start);
  Generator<Finds> sweep_slice();

  // It began at this one. It is empty if an equal snapshot would not show that the table is unchanged.
  const std::string& snapshot() const { return snapshot_; }
  // It has compared the whole table with the copy.
  bool has_swept_copy() const { return has_swept_copy_; }

 private:
  Generator<Finds> begin(const Activity& activity, std::optional<Start> start);
  Generator<Finds> follow(const Rewind& rewind);
  Generator<Finds> start_watching();
  Generator<Finds> compare_keys();
  Generator<Finds> read_by_cursor(const PollRequest& request);
  Generator<Finds> read_with_copy(Duration sweep_every);
  Generator<Finds> noted(Generator<Finds> work);
  Generator<Finds> end();
  void rank_known_values();
  CursorScan scan() { return {table_, *progress_.cursor, progress_.sweep, order_, progress_.goes_by_copy()}; }
  Witnesses witnesses() {
    return {table_, progress_.server, span_order(table_.shape, progress_.goes_by_copy())};
  }

  const WatchedTable table_;
  Progress& progress_;
  const Observation& seen_;
  std::string snapshot_;
  CursorOrder order_;  // It knows the values that the poll began with.
  bool has_saved_rows_ = false;
  bool has_swept_copy_ = false;
};

}  // namespace rowcall
