#pragma once

#include "cursor/mode.hpp"

namespace rowcall {

// One poll of a table that has just been observed. It calls the parts in their order, gives each its share of
// the progress, and passes on what they find.
class Poll {
 public:
  // The last two outlive it.
  Poll(const WatchedTable& table, Progress& progress, const Observation& seen);

  // With a `start`, the progress is new. `sweeps` is asked once the progress is in the table's mode.
  Generator<Finds> run(const Activity& activity, const std::optional<Start>& start,
                       const PollRequest& request, const std::function<bool()>& sweeps);
  // Makes the progress a new one, and lists or copies the old rows.
  Generator<Finds> reset(const Activity& activity, const Start& start);
  Generator<Finds> sweep_slice(MustPause must_pause);
  // Begins as any poll does. True if that leaves nothing to save, list or refresh before rows may be compared
  // with the spans or the copy.
  bool is_settled(const Activity& activity);
  // Only makes sure of the table and the server. What it yields is not to be saved.
  Generator<Finds> foresee(const Activity& activity, const std::optional<Start>& start);

  // It began at this one. It is empty if an equal snapshot would not show that nothing was committed.
  const std::string& snapshot() const { return snapshot_; }
  // It has left the progress as it was, since the table does not show yet whether it is the same.
  bool is_put_off() const { return is_put_off_; }
  // A reset has compared the table with what the job had taken.
  bool has_counted_skipped() const { return has_counted_skipped_; }

 private:
  Generator<Finds> begin(const Activity& activity, std::optional<Start> start);
  Generator<Finds> go_on(Finds& first, std::optional<Start>& start);
  Generator<Finds> refuse(Rewind::Kind kind);
  void follow(const Rewind& rewind, CursorEdit& edit);
  void follow_fall(const CursorValue& value, CursorEdit& edit);
  Generator<Finds> pass_old_rows();
  Generator<Finds> start_watching();
  Generator<Finds> compare_keys(bool sweeps);
  Generator<Finds> read_by_cursor(bool sweeps, bool finds_all);
  Generator<Finds> read_with_copy(bool sweeps, bool finds_all);
  Generator<Finds> noted(Generator<Finds> work);
  Generator<Finds> end();
  void rank_known_values();
  CursorScan scan() { return {table_, *progress_.cursor, progress_.sweep, order_, progress_.goes_by_copy()}; }
  RewindDetector detector(std::vector<Column> order) {
    return {table_,          progress_.server, progress_.evidence,      progress_.cursor,
            progress_.sweep, std::move(order), progress_.goes_by_copy()};
  }
  Witnesses witnesses() {
    return {table_, progress_.server, span_order(table_.shape, progress_.goes_by_copy())};
  }

  WatchedTable table_;
  Progress& progress_;
  const Observation& seen_;
  std::string snapshot_;
  CursorOrder order_;  // It knows the values that the poll began with.
  bool is_awaited_ = false;
  bool has_saved_rows_ = false;
  bool is_put_off_ = false;
  bool has_counted_skipped_ = false;
};

}  // namespace rowcall
