#pragma once

#include <functional>

#include "cursor/compare/walk.hpp"

namespace rowcall {

// Where a table's spans lie, and what they are made of. Without a cursor they cover every key, and all of
// this keeps its default.
struct SpanProgress {
  std::vector<std::string> order;   // These columns make up a position.
  std::vector<std::string> types;   // These are their types_of(); an older state file has none.
  std::vector<std::string> hashed;  // With no key, these columns stand in for one.
  bool by_content = false;          // The fingerprints cover every watched column.
  Position oldest;                  // The spans cover the rows from here to the frontier.
  Position frontier;                // No row past this has been read.

  void describe(const Layout& layout) {
    order = names_of(layout.order);
    types = types_of(layout.order);
    hashed = names_of(layout.hashed);
    by_content = layout.by_content;
  }
  bool operator==(const SpanProgress&) const = default;
};

// The columns that a table's spans are ordered by.
std::vector<Column> span_order(const TableShape& shape, bool has_copy);

// Reads a table by its spans, and gives the edits that keep those in step.
// Invariant: a span lists every row that was in its range when it was last read, whether or not the row
// passed `where`. So a row fires when it first appears in a span, and no edit of other columns fires it
// again.
class SpanChain {
 public:
  enum class Rows { fire, are_old };  // What becomes of those that are in no span yet.
  // Told, before a page is saved, where it ends and whether its span goes on.
  using Reached = std::function<void(const Position& end, bool is_split)>;

  // With a copy, the rows are compared with that. An open transaction may have written from `expected_from`
  // on.
  SpanChain(const WatchedTable& table, const SpanProgress& spans, bool has_copy,
            const CursorValue& expected_from = {});

  const Layout& layout() const { return layout_; }
  // Both give a page of spans, and throw Damaged if there are none.
  std::vector<Span> spans_after(const Position& position) const;
  std::vector<Span> spans_upto(const Position& position) const;

  // Reads the start of a range that no span covers.
  Page read(const Position& after, const Position& upto, Rows rows);
  // Takes that page and makes a span of it. With `may_share`, it may join the span that ends at `after`.
  Finds append(const Page& page, const Position& after, const Position& upto, Rows rows, bool may_share);
  // Reads the spans again that differ from the table, and takes their unknown rows.
  Generator<Finds> reread(std::vector<Span> spans, Rows rows = Rows::fire, Reached reached = {},
                          std::int64_t horizon = 0);
  // Gives a sweep's horizon, or zero if to hash the rows costs no more than to read their versions.
  std::int64_t usable(std::int64_t horizon) const;
  // Gives the span of a range that has this many rows, all of which are taken.
  Span span_of(std::int64_t rows, const Position& after, const Position& upto) const;
  RangeReader& reader(Rows rows = Rows::fire);
  // A dense span may have this many rows, which one statement counts.
  std::int64_t most_dense_rows() const { return 10 * table_.reader.rows_per_page(); }

 private:
  Page read_firing(const Position& after, const Position& upto, const Fingerprints& known);
  bool fires(const Page& page, int row) const;
  Finds take(const Page& page, const KnownRows& known);
  Finds reread_page(Unread<Span>& unread, Rows rows);
  void sort_out_late_rows(Finds& finds, const Page& page, const Unread<Span>& unread);
  bool has_only_edits(const Unread<Span>& unread);

  const WatchedTable& table_;
  Layout layout_;
  std::unique_ptr<RangeReader>
      reader_;  // Most polls need one of these at most, so each is made at its first use.
  std::unique_ptr<RangeReader> silent_reader_;
};

}  // namespace rowcall
