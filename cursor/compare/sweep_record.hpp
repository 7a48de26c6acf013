#pragma once

#include "cursor/compare/finds.hpp"

namespace rowcall {

// How a table stood when a sweep began.
struct SweepStart {
  Time time;
  // While the database has this snapshot, the rows are the same. It is empty if they may change all the same.
  std::string snapshot;
  std::string write_count;  // This is empty if the server counts no writes.
  Uncommitted writers;
  std::int64_t hidden_from = 0;  // As in TableWrites.
  // While this is the same, a row has changed only if it has a new xmin. It is empty if that never holds.
  std::string storage;
  std::optional<CountedWrites> counted;

  static SweepStart now(const WatchedTable& table);
  // Every transaction that had not committed, and each of its subtransactions, has at least this id. One that
  // is among `still_open` is left out.
  std::int64_t lowest_writer(const std::vector<std::int64_t>& still_open = {}) const;
  bool operator==(const SweepStart&) const = default;
};

// What is saved of the sweeps of some ranges, be they spans or buckets.
// Invariant: once a sweep has ended, each range lists every present row that was committed before its start.
// So a range is unchanged if it has as many rows as it lists, and none of them has been written since then.
// Freezing leaves a row's xmin as it is, and an id that has wrapped around only makes a row seem written.
struct SweepRecord {
  SweepStart last;  // Of the last sweep that has ended.
  Time ended;       // If this is not set, a sweep is due at once.
  SweepStart present;
  // The present sweep takes a row for written from this id on. If it is zero, it compares all content.
  std::int64_t horizon = 0;
  Time content_compared;
  std::optional<Time> overdue_at;  // A sweep is owed, and should have ended by then.

  void begin(SweepStart start);
  void end(Time now);
  // The ranges are about to be read, and none is known yet. That is as good as a sweep.
  static SweepRecord of_first_reading(const WatchedTable& table);
  // The server may have gone back, and then gives out transaction ids again.
  void start_over();
  bool operator==(const SweepRecord&) const = default;
};

}  // namespace rowcall
