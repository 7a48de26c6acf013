#pragma once

#include "cursor/compare/folded_spans.hpp"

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
  SweepRecord record;                // Of the spans that are not folded.
  std::optional<FoldedProgress> folded;

  bool is_under_way() const { return resume || (folded && folded->rows_left > 0); }
  // Makes a whole sweep due at once.
  void start_over() {
    if (keys != Keys::listing) resume.reset();
    record.start_over();
    if (!folded) return;
    folded->resume.reset();
    folded->rows_left = 0;
    folded->record.start_over();
  }
  // Gives the edit that goes with it.
  CursorEdit forget_spans() {
    baseline_from = resume = std::nullopt;
    folded.reset();
    return {.forget_spans = true};
  }

  bool operator==(const SpanSweepProgress&) const = default;
};

// The sweep of a job without a copy: it finds rows that have appeared where no poll looks, by comparing the
// spans with the table. With a cursor, each sweep compares the newest `sweep_rows` rows, and a few times as
// many of the folded ones. Without one, the spans cover every key, and this is all that a poll does.
// Invariant: a row that was in the table when the job started never fires.
class SpanSweep {
 public:
  SpanSweep(const WatchedTable& table, SpanSweepProgress& progress, SpanChain& chain)
      : table_(table), progress_(progress), chain_(chain) {}

  // Gives a table without a cursor its spans. With `has_old_rows`, list_keys() must then fill them.
  static CursorEdit begin_keys(const WatchedTable& table, SpanSweepProgress& progress, bool has_old_rows);
  Generator<Finds> list_keys();
  // Lists rows below the oldest span, without firing them, until the spans cover `sweep_rows`. Without
  // `may_list`, it only follows an edit of the job.
  Generator<Finds> extend_baseline(Position& oldest, bool may_list);
  // Gives the edit that folds these oldest spans, and moves `oldest` past them.
  CursorEdit fold(const std::vector<Span>& spans, Position& oldest);

  // Starts a sweep or goes on with one.
  Generator<Finds> run(SpanProgress& spans, MustPause must_pause = {});

 private:
  using Keys = SpanSweepProgress::Keys;

  Generator<Finds> list_newest_rows(Position& oldest);
  void begin(SpanProgress& spans, bool may_pause);
  Generator<Finds> compare_next_spans(const SpanProgress& spans);
  Position rows_before(Position bound, std::int64_t rows) const;
  Finds list_next_page(const Position& oldest);
  std::vector<Span> spans_at_resume(const Position& oldest) const;
  std::pair<std::vector<Span>, CursorEdit> next_slice(const SpanProgress& spans) const;

  const WatchedTable& table_;
  SpanSweepProgress& progress_;
  SpanChain& chain_;
};

}  // namespace rowcall
