#pragma once

#include "cursor/compare/folded_rows.hpp"
#include "cursor/compare/span_chain.hpp"
#include "cursor/compare/sweep_record.hpp"

namespace rowcall {

// How the table stood when it had no row below the newest that the job has yet to take.
struct UnsweptSince {
  SweepStart start;
  CursorValue highest_key;  // Of an integer key. No row with a higher one has been taken there.
  std::optional<CountedWrites> counted;

  static UnsweptSince now(const WatchedTable& table);
  // Gives the test of a row that may have come since.
  RowTest written(const TableShape& shape) const;
  // Gives the test of a row that has come since for certain.
  RowTest has_higher_key(const TableShape& shape) const;
  // As in UntoldRows.
  std::int64_t first_writer(const TableShape& shape) const;
  bool operator==(const UnsweptSince&) const = default;
};

struct FoldedProgress {
  Position lowest;  // They run from here to the oldest of the other spans,
  // but for a gap from here to `gap_end`, whose rows are still to be listed.
  std::optional<Position> gap;
  Position gap_end;
  UnsweptSince gap_since;       // The rows that were in it then are the old ones.
  bool gap_is_blocked = false;  // A row in it has a key that is NULL or repeated.
  std::int64_t rows_listed = 0;
  // The listing has met a row that the statistics can tell once they have counted all writes until this.
  SweepStart counted_until;
  bool awaits_count = false;

  std::optional<Position> resume;  // An unfinished pass goes on from here,
  std::int64_t rows_left = 0;      // and does this many more rows before the newest have their turn.
  SweepRecord record;              // Of whole passes.
  CursorValue highest_key;         // These two are of `record.last` and `record.present`.
  CursorValue next_highest_key;
  CursorValue highest_folded_key;  // No folded span has taken a row with a higher key.

  // The gap cannot be listed any further for now.
  bool waits(Time now) const;
  UnsweptSince unswept_since() const;
  // From here upward there is no gap.
  const Position& floor() const { return gap ? gap_end : lowest; }
  bool operator==(const FoldedProgress&) const = default;
};

// The spans below a table's newest rows. No poll reads there, so each has ten pages of rows, and a SetSketch
// in place of their fingerprints. One in which a sweep finds a new row is unfolded into ordinary spans, which
// fire the row as any span does, and are then folded again.
// Invariant: a row that may be new either is so for certain and fires, or is counted among the UntoldRows.
class FoldedSpans {
 public:
  // `oldest` is where the other spans begin.
  FoldedSpans(const WatchedTable& table, FoldedProgress& progress, SpanChain& chain, Position& oldest)
      : table_(table), progress_(progress), chain_(chain), oldest_(oldest) {}

  // Gives the progress of a table none of whose rows below `oldest` has been listed.
  static FoldedProgress with_gap(const WatchedTable& table, const Position& oldest, UnsweptSince since);
  // Lists the next rows of the gap, unless it then waits().
  Finds list_gap();

  // Gives the edit that folds these adjoining spans, and joins the small ones.
  CursorEdit fold(const std::vector<Span>& spans);
  // Gives the fingerprints of the span's rows that have been taken, or at least of those that are still
  // there.
  Fingerprints taken_in(const Span& span);
  // Makes ordinary spans of the newest ones, until those cover this many rows, and drops the others.
  Generator<Finds> dissolve(std::int64_t rows);

  void begin_pass(const SweepStart& start);
  // Goes on with the pass for a few milliseconds.
  Generator<Finds> sweep_step();

 private:
  struct Listing {
    std::vector<ListedRow> rows;
    std::vector<std::pair<Position, std::size_t>> page_ends;
    KnownRows uncounted;  // These were written after `counted_until`.
    CursorValue lowest_written;
    CursorValue highest_written;
  };

  Listing list(const Position& after, const Position& upto, std::int64_t enough_rows,
               const UnsweptSince& since = {});
  std::optional<KnownRows> new_rows_in_gap(const Listing& listing);
  void note_untold(const Listing& listing, std::int64_t rows, const UnsweptSince& since);
  std::pair<Listing, KnownRows> list_with_new_rows(const Span& span);
  CursorEdit spans_of(const Position& after, const Listing& listing, const KnownRows& new_rows,
                      bool may_fold);
  Generator<Finds> compare(Span first);
  std::vector<Span> next_spans(const Position& upto, int most) const;

  const WatchedTable& table_;
  FoldedProgress& progress_;
  SpanChain& chain_;
  Position& oldest_;
};

}  // namespace rowcall
