#pragma once

#include "cursor/poll_context.hpp"

namespace rowcall {

// The columns that a table's spans are ordered by.
std::vector<Column> span_order(const PollContext& poll);
// Reads a table by its spans, and edits those. Each function adds to the poll's batch, which the caller
// commits. Invariant: a span lists every row that was in its range when it was last read, whether or not the
// row passed `where`. So a row fires when it first appears in a span, and no edit of other columns fires it
// again.
class SpanChain {
 public:
  static constexpr int spans_per_page = 16;
  // One statement counts the rows of a dense span.
  static constexpr std::int64_t most_dense_rows = 20'000;

  explicit SpanChain(PollContext& poll);

  RangeReader& reader() { return reader_; }
  // This one asks for no row's JSON, unless the job keeps a copy.
  RangeReader& silent_reader() { return silent_reader_; }

  // Gives the next spans, and throws Damaged if there are none.
  std::vector<Span> spans_after(const Position& position) const;
  std::vector<Span> spans_upto(const Position& position) const;

  // Takes the page's rows, apart from those that are known.
  void take(const Page& page, const KnownRows& known);
  // Makes a span of the page, from `after` to `upto`, or adds it to the span that ends at `after`, if any.
  void append(const Page& page, const Position& after, const Position& upto);
  // Reads the first page of a span again, and takes its unknown rows. Gives the rest of the span, if any.
  std::optional<Span> reread_page(const Span& span, bool silently = false);

 private:
  RangeReader::Layout layout(bool silent) const;
  Span span_of(const Page& page, const Position& after, const Position& upto) const;
  void add_witness(const Page& page, const KnownRows& known, bool silently);
  bool has_only_edits(const Span& span, const KnownRows& known);
  void sort_out_late_rows(const Page& page, const Span& span, const KnownRows& known);

  PollContext& poll_;
  RangeReader reader_;
  RangeReader silent_reader_;
};

}  // namespace rowcall
