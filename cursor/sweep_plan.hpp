#pragma once

#include "cursor/progress.hpp"

namespace rowcall {

// When one table is swept. It gathers the facts for a SweepPace from the progress and the server's
// statistics.
class SweepPlan {
 public:
  // What holds at a poll, or between two.
  struct Moment {
    const Progress& progress;
    const TableShape& shape;
    const PollRequest& request;
    const std::string& snapshot;  // The table was last known at this one. It is empty if that shows nothing.
  };

  // Both outlive it.
  SweepPlan(const TableSpec& spec, TableReader& reader) : spec_(spec), reader_(reader) {}

  // Comes at each poll, also at one that is skipped. A sweep begins at most once after it.
  void note_poll(const Moment& moment);
  // A poll that is not skipped is to sweep, and one that would be skipped is to run if `is_due_in_poll`.
  bool sweeps_in_poll(const Moment& moment) const;
  bool is_due_in_poll(const Moment& moment) const { return is_part_of_poll(moment) && need(moment); }
  std::optional<OwedSweep> owed_between_polls(const Moment& moment) const;

  // Comes before work that may sweep. It notes by when a sweep that is owed should have ended.
  void prepare(const Moment& moment, SweepRecord& record);
  // Passes on the finds of work that may sweep, and learns what a sweep costs.
  Generator<Finds> measured(Generator<Finds> work, Moment moment, bool is_slice);

 private:
  static bool is_part_of_poll(const Moment& moment);
  SweepPace::Evidence evidence(const Moment& moment) const;
  std::optional<SweepNeed> need(const Moment& moment) const;
  void compare_versions(const Moment& moment);
  bool is_small(const TableShape& shape) const;

  const TableSpec& spec_;
  TableReader& reader_;
  SweepPace pace_;
  std::optional<std::string> write_count_;  // It is no older than that of the latest sweep.
  std::string versions_;                    // The last digest of them.
  bool has_other_versions_ = false;         // It was not the one before, and no sweep has followed.
  bool may_begin_ = false;
  SweepNeed begun_as_ = SweepNeed::share;  // These two are of the present sweep.
  SweepPace::Evidence begun_on_ = SweepPace::Evidence::written;
};

}  // namespace rowcall
