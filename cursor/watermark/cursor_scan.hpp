#pragma once

#include "cursor/compare/span_sweep.hpp"
#include "cursor/watermark/watermarks.hpp"

namespace rowcall {

struct CursorProgress {
  enum class Base {
    exclusive,     // The rows at `base` are old, and no other can join them.
    listing_ties,  // Others may yet tie with them, so they are being listed as taken.
    ties_listed,
    skips_ahead,  // The operator chose a base above every row, so no row below it fires.
  };

  CursorValue base;  // The old rows, which fire nothing, end here.
  Base base_is = Base::exclusive;
  Watermarks watermarks;
  SpanProgress spans;
  // The table's count of writes when the many rows that are tied at a closed `top` were last read.
  std::optional<std::int64_t> writes_at_last_reread;
  std::int64_t future_rows = 0;
  std::int64_t null_rows = 0;  // These have no cursor value, and so are not read.
  Uncommitted unread;          // In a table without a key, these had not committed when a row was last taken.

  // Gives the progress of a table that has not been polled yet.
  static CursorProgress starting_at(const CursorValue& base, bool may_have_ties);
  // The baseline ends here, and the polls begin.
  Position start() const {
    return Position::at(base, base_is == Base::listing_ties || base_is == Base::ties_listed);
  }
  // The rows after `position` are to be read again. The caller forgets all spans.
  void read_again_after(const Position& position) { spans = {.oldest = position, .frontier = position}; }

  bool operator==(const CursorProgress&) const = default;
};

// Step 4 of a poll: takes each row that the cursor reaches and that has not been taken before.
// Invariant: the spans run without a gap from `oldest` to `frontier`, and list every row taken there. No row
// past the frontier has been read, and no open transaction can have written one before `oldest`.
class CursorScan {
 public:
  // `order` knows the values of the watermarks, and the frontier's.
  CursorScan(const WatchedTable& table, CursorProgress& progress, SpanSweepProgress& sweep,
             const CursorOrder& order, bool has_copy)
      : table_(table),
        progress_(progress),
        spans_(progress.spans),
        sweep_(sweep),
        order_(order),
        chain_(table, progress.spans, has_copy, progress.watermarks.lowest(order)) {}

  // Brings the spans in step with the job and the table, and lists the old rows. This comes before all else.
  Generator<Finds> prepare();
  // Rereads the spans in which rows may have appeared, and then reads on to `top`.
  Generator<Finds> catch_up();
  Generator<Finds> read_to_top(SpanChain::Rows rows);
  // Folds or drops the spans that no poll will reread, apart from those of the newest `sweep_rows` rows.
  Generator<Finds> forget_settled_spans();
  // Drops all, so that the rows which were not settled are read again.
  CursorEdit forget_all_spans();
  SpanSweep span_sweep() { return {table_, sweep_, chain_}; }

 private:
  bool may_tie() const { return !table_.shape.cursor_is_unique || is_clock(*table_.shape.cursor->kind); }
  CursorEdit adopt_layout();
  CursorOrder rank_span_ends(const std::vector<Span>& spans, const CursorValue& value) const;
  std::optional<std::int64_t> writes_behind_closed_ties() const;
  Position first_to_reread() const;
  Generator<Finds> reread_sparse(std::vector<Span> spans);
  Generator<Finds> read_new(Position upto, SpanChain::Rows rows);

  const WatchedTable& table_;
  CursorProgress& progress_;
  SpanProgress& spans_;
  SpanSweepProgress& sweep_;
  const CursorOrder& order_;
  SpanChain chain_;
};

}  // namespace rowcall
