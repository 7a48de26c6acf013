#pragma once

#include "cursor/compare/folded_rows.hpp"
#include "cursor/compare/span_chain.hpp"
#include "cursor/compare/sweep_record.hpp"

namespace rowcall {

struct FoldedProgress {
  Position lowest;  // They run from here to the oldest of the other spans,
  // but for a gap from here to `gap_end`, whose rows are still to be listed.
  std::optional<Position> gap;
  Position gap_end;
  bool gap_is_blocked = false;  // A row in it has a key that is NULL or repeated.
  std::int64_t rows_listed = 0;

  std::optional<Position> resume;  // An unfinished pass goes on from here,
  std::int64_t rows_left = 0;      // and does this many more rows before the newest have their turn.
  SweepRecord record;              // Of whole passes.
  CursorValue highest_key;         // These two are of `record.last` and `record.present`.
  CursorValue next_highest_key;

  // From here upward there is no gap.
  const Position& floor() const { return gap ? gap_end : lowest; }
  bool operator==(const FoldedProgress&) const = default;
};

// The spans below a table's newest rows. No poll reads there, so each has ten pages of rows, and a SetSketch
// in place of their fingerprints. One in which a sweep finds a new row is unfolded into ordinary spans, which
// fire the row as any span does, and are then folded again.
class FoldedSpans {
 public:
  // `oldest` is where the other spans begin.
  FoldedSpans(const WatchedTable& table, FoldedProgress& progress, SpanChain& chain, Position& oldest)
      : table_(table), progress_(progress), chain_(chain), oldest_(oldest) {}

  // Gives the progress of a table none of whose rows below `oldest` has been listed.
  static FoldedProgress with_gap(const WatchedTable& table, const Position& oldest);
  // Lists the next rows of the gap.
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
  };

  Listing list(const Position& after, const Position& upto, std::int64_t enough_rows);
  KnownRows new_rows_in(const Span& span, const Listing& listing);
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
