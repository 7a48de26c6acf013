#pragma once

#include "cursor/compare/copy_diff.hpp"
#include "cursor/compare/sweep_record.hpp"
#include "cursor/compare/walk.hpp"

namespace rowcall {

struct CopyProgress {
  enum class Stage {
    built,
    from_spans,  // The job has fired inserts before, and the rows in its spans are being copied.
    building,    // The first sweep has not ended.
  };
  // A job that no longer wants its copy lists its rows in spans, and then sweeps once more.
  enum class Retirement { none, due, listing, last_sweep };
  enum class Pass { buckets, deletes };  // A sweep makes these two.

  Stage stage = Stage::built;
  Retirement retirement = Retirement::none;  // The end of a sweep clears this.
  std::optional<CopyStart> start;  // A copy that is built has none, nor one that an older release began.
  std::optional<CursorValue> fires_above;  // While building, rows with a higher cursor fire as inserts.
  // This takes the place of `fires_above` if the job had spans: any row after it that is not in them is new.
  std::optional<Position> spans_from;
  Position next_span;
  bool is_renewal = false;         // While building, the copy still has rows from before a reset.
  std::int64_t rows_copied = 0;    // While building, it has come this far
  std::int64_t rows_expected = 0;  // of about this many.

  std::vector<std::string> columns;       // The latest sweep began with these.
  std::vector<std::string> column_types;  // These were their types_of().
  std::vector<std::string> definitions;   // So were these, unless none had one.
  std::vector<std::string> key_types;     // The buckets' bounds are in the order of these types.
  std::string lc_monetary;
  RowMigration migration;               // Some copied rows may still be from before this,
  std::vector<std::string> former_key;  // and under this key,
  std::vector<std::string> former_key_types;
  bool refreshing_columns = false;  // Some copied rows may still have other columns.
  std::string where;                // The last whole sweep judged the rows by this.
  bool where_is_mixed = false;      // Unfinished sweeps have since judged some rows by another.
  std::string sweep_where;          // The latest sweep began under this `where`.
  std::optional<Position> resume;   // An unfinished sweep goes on from here.
  Pass pass = Pass::buckets;
  SweepRecord record;
  Uncommitted unswept;  // The last whole sweep has seen what all other transactions wrote.
  std::int64_t last_bucket = 0;

  // Whether the job or the table's columns have changed under the copy, so that a sweep must come first.
  bool is_out_of_step(const WatchedTable& table) const;
  // Makes a whole sweep due at once. A first copy goes on, since the next sweep follows it.
  void start_over() {
    record.start_over();
    if (stage == Stage::built) resume.reset();
  }
  bool operator==(const CopyProgress&) const = default;
};

// Compares the whole table with its copy, a bucket at a time, or goes on doing so. The first builds the copy.
// Invariant: each bucket before `resume` held just the table's rows when this sweep came to it. A row that
// has gone from its bucket waits in `no_bucket`, and is deleted only once a lookup has not found its key.
Generator<Finds> sweep_copy(const WatchedTable& table, CopyProgress& copy, MustPause must_pause = {});

}  // namespace rowcall
