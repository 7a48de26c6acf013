#pragma once

#include "cursor/compare/span_chain.hpp"

namespace rowcall {

// Finds rows that have appeared where no poll looks, by comparing each span's digest with the server's.
// With a cursor, the spans cover the newest `sweep_rows` rows. Without one, they cover every key, and this is
// all that a poll does. Invariant: a row that was in the table when its range was first listed never fires.
class SafetySweep {
 public:
  explicit SafetySweep(PollContext& poll) : poll_(poll), progress_(poll.progress.sweep), chain_(poll) {}

  // Lists rows below the oldest span, without firing them, until the spans cover `sweep_rows`.
  Generator<Batch> extend_baseline();
  // Starts a sweep or goes on with one, for a few milliseconds. `resume` is empty once the sweep has ended.
  Generator<Batch> step();
  Generator<Batch> finish();

 private:
  Position rows_before(const Position& position, std::int64_t rows) const;
  bool list_next_page();
  std::vector<Span> next_spans();
  std::vector<Span> differing(const std::vector<Span>& spans);

  PollContext& poll_;
  SweepProgress& progress_;
  SpanChain chain_;
};

}  // namespace rowcall
