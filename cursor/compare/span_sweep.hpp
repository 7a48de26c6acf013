#pragma once

#include "cursor/compare/span_chain.hpp"

namespace rowcall {

struct SpanSweepProgress {
  enum class Keys {
    none,     // The table has a cursor, or only a copy.
    listing,  // Its spans cover every key. They are being filled with the old rows, and nothing fires.
    listed,
  };

  Keys keys = Keys::none;
  std::vector<std::string> key_types;     // Spans by key are in the order of these types.
  Position old_keys_upto;                 // The listing ends here.
  CursorValue last_listed_key;            // No listed row has a higher value in its first key column.
  std::optional<Position> baseline_from;  // Old rows are being listed from here up to the oldest span.
  Position baseline_next;
  bool baseline_is_blocked = false;  // An old row has a key that is NULL or repeated.
  std::optional<Position> resume;    // An unfinished sweep goes on from here.
  std::string snapshot;              // The latest sweep began at this one.
  Time swept;

  // The table is as it was at the `latest` snapshot, unless that is empty.
  bool is_due(Duration every, Time now, const std::string& latest) const {
    const bool may_have_changed = latest.empty() || latest != snapshot;
    return !baseline_from && (resume || (may_have_changed && has_passed(every, swept, now)));
  }
  // Makes a whole sweep due at once.
  void start_over() {
    if (keys != Keys::listing) resume.reset();
    snapshot.clear();
    swept = {};
  }
  // Gives the edit that goes with it.
  CursorEdit forget_spans() {
    baseline_from = resume = std::nullopt;
    return {.forget_spans = true};
  }

  bool operator==(const SpanSweepProgress&) const = default;
};

// The manual's safety sweep: it finds rows that have appeared where no poll looks, by comparing all spans
// with the table. With a cursor, they cover the newest `sweep_rows` rows. Without one, they cover every key,
// and this is all that a poll does. Invariant: a row that was in the table when its range was first listed
// never fires.
class SpanSweep {
 public:
  SpanSweep(const WatchedTable& table, SpanSweepProgress& progress, SpanChain& chain)
      : table_(table), progress_(progress), chain_(chain) {}

  // Gives a table without a cursor its spans. With `has_old_rows`, list_keys() must then fill them.
  static CursorEdit begin_keys(const WatchedTable& table, SpanSweepProgress& progress, bool has_old_rows);
  Generator<Finds> list_keys();
  // Lists rows below the oldest span, without firing them, until the spans cover `sweep_rows`.
  Generator<Finds> extend_baseline(Position& oldest);

  // Starts a sweep or goes on with one, for a few milliseconds. `resume` is empty once the sweep has ended.
  Generator<Finds> run_slice(const SpanProgress& spans, std::string snapshot);
  Generator<Finds> run_to_end(const SpanProgress& spans, std::string snapshot);

 private:
  using Keys = SpanSweepProgress::Keys;

  Position rows_before(Position bound, std::int64_t rows) const;
  Finds list_next_page(const Position& oldest);
  std::vector<Span> spans_at_resume(const Position& oldest) const;
  std::pair<std::vector<Span>, CursorEdit> next_slice(const SpanProgress& spans) const;

  const WatchedTable& table_;
  SpanSweepProgress& progress_;
  SpanChain& chain_;
};

}  // namespace rowcall
