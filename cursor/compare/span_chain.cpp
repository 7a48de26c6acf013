#include "cursor/compare/span_chain.hpp"

#include "core/spare_pages.hpp"
#include "cursor/compare/copy_diff.hpp"
#include "cursor/compare/old_rows.hpp"

namespace rowcall {

std::vector<Column> span_order(const TableShape& shape, bool has_copy) {
  return shape.cursor_is_unique && !has_copy ? std::vector{*shape.cursor} : cursor_then_key(shape);
}

SpanChain::SpanChain(const WatchedTable& table, const SpanProgress& spans, bool has_copy,
                     const CursorValue& expected_from)
    : table_(table) {
  const TableShape& shape = table.shape;
  layout_ = {.order = span_order(shape, has_copy),
             .is_unique = shape.cursor_is_unique || shape.key_is_unique || shape.key.empty(),
             .by_content = shape.cursor && has_copy,
             .with_xmin = table.with_xmin};
  if (!shape.cursor_is_unique && shape.key.empty()) {
    // An added column must not make old rows look new, so the columns stay those that were hashed first.
    for (const auto& name : spans.hashed) {
      if (const Column* column = find_column(shape.columns, name)) layout_.hashed.push_back(*column);
    }
    if (layout_.hashed.empty()) layout_.hashed = shape.columns;
  }
  if (table.old_rows != nullptr) {
    table.old_rows->ask_in(layout_);
  } else if (expected_from && !layout_.by_content) {
    layout_.tests = {row_test::Above{{*shape.cursor}, Position::at(expected_from, true)}};
  }
}

RangeReader& SpanChain::reader(Rows rows) {
  // A fingerprint by content depends on whether the row is wanted, so such a read is never silent.
  const bool is_silent = rows == Rows::are_old && !layout_.by_content;
  std::unique_ptr<RangeReader>& made = is_silent ? silent_reader_ : reader_;
  if (made) return *made;
  Layout layout = layout_;
  layout.is_silent = is_silent;
  if (is_silent) layout.tests.clear();
  return *(made = table_.reader.ranges(std::move(layout)));
}

std::vector<Span> SpanChain::spans_after(const Position& position) const {
  return required(table_.store.spans_after(position, ranges_per_page));
}

std::vector<Span> SpanChain::spans_upto(const Position& position) const {
  return required(table_.store.spans_upto(position, ranges_per_page));
}

Page SpanChain::read(const Position& after, const Position& upto, Rows rows) {
  return rows == Rows::fire ? read_firing(after, upto, {}) : reader(rows).read(after, upto, {}, std::nullopt);
}

// The server cannot tell the old rows, which spend none of the budget.
Page SpanChain::read_firing(const Position& after, const Position& upto, const Fingerprints& known) {
  if (table_.old_rows == nullptr) return reader().read(after, upto, known, table_.budget);
  Page page = reader().read(after, upto, known, std::nullopt);
  std::int64_t firing = 0;
  for (int row = 0; row < page.size(); ++row) {
    if (fires(page, row) && ++firing == table_.budget) page.cut(row + 1);
  }
  return page;
}

// The server sends no JSON for a known row.
bool SpanChain::fires(const Page& page, int row) const {
  return page.wanted(row) && (table_.old_rows == nullptr || !table_.old_rows->contains(page, row));
}

Finds SpanChain::take(const Page& page, const KnownRows& known) {
  if (layout_.by_content) return compare_with_copy(table_, reader(), page, known, {}, std::nullopt).finds;
  if (table_.old_rows != nullptr) table_.old_rows->note_untold(page);
  Finds finds{.changes = SparePages<std::vector<Change>>::take(page.size())};
  finds.changes.resize(page.size());
  const RangeReader& from = reader();
  auto change = finds.changes.begin();
  for (int row = 0; row < page.size(); ++row) {
    if (!fires(page, row)) continue;
    renew_slot(*change, change->row, change->plain_key, change->cursor);
    from.fill_change(page, row, *change);
    if (table_.shape.cursor) change->cursor += page.value(row, 0);
    ++change;
  }
  finds.changes.erase(change, finds.changes.end());
  return finds;
}

// One column is read from its index alone. A table without a key is hashed to put it in order.
std::int64_t SpanChain::usable(std::int64_t horizon) const {
  const bool is_slow_to_hash =
      layout_.order.size() > 1 || (layout_.order[0].kind && is_clock(*layout_.order[0].kind));
  return is_slow_to_hash && layout_.hashed.empty() ? horizon : 0;
}

Span SpanChain::span_of(std::int64_t rows, const Position& after, const Position& upto) const {
  const bool counts_integers = !layout_.by_content && after.values.size() == 1 && upto.values.size() == 1 &&
                               !after.before && !upto.before && layout_.order.size() == 1 &&
                               layout_.hashed.empty() && layout_.order[0].kind == CursorKind::integer;
  const bool dense = counts_integers && std::stoll(upto.values[0]) - rows == std::stoll(after.values[0]);
  return {after, upto, dense, {rows}};
}

Finds SpanChain::append(const Page& page, const Position& after, const Position& upto, Rows rows,
                        bool may_share) {
  Finds finds = rows == Rows::fire ? take(page, {}) : Finds{.rows_listed = page.size()};
  if (rows == Rows::fire) finds.new_rows = {upto, page.size()};
  if (table_.old_rows != nullptr) finds.rows_listed = page.size();
  Span span = span_of(page.size(), after, upto);
  Fingerprints taken;
  const auto last =
      may_share && !after.values.empty() ? table_.store.spans_upto(after, 1) : std::vector<Span>();
  if (!last.empty() && !last[0].is_folded) {
    // Small polls share a span, so that rereading takes few statements.
    const std::int64_t count = last[0].digest.count + page.size();
    const bool shares = !last[0].dense && count <= table_.reader.rows_per_page() / 4;
    if (shares || (span.dense && last[0].dense && count <= most_dense_rows()))
      span = {last[0].after, upto, !shares, {count}};
    if (shares) taken = table_.store.fingerprints_of(last)[0];
  }
  for (int row = 0; row < page.size() && !span.dense; ++row) taken.push_back(page.fingerprint(row));
  finds.edit.put_spans.emplace_back(std::move(span), std::move(taken));
  return finds;
}

Generator<Finds> SpanChain::reread(std::vector<Span> spans, Rows rows, Reached reached,
                                   std::int64_t horizon) {
  const auto read_page = [&](std::deque<Unread<Span>>& unread) {
    Finds finds = reread_page(unread[0], rows);
    if (reached) reached(unread[0].range.after, !unread[0].is_done);
    return finds;
  };
  co_yield walk(reader(), table_.store, std::move(spans),
                rows == Rows::fire && table_.old_rows == nullptr ? Expect::few_changes : Expect::changes,
                horizon, read_page);
}

// The page becomes a span, and the rest of the old span another.
Finds SpanChain::reread_page(Unread<Span>& unread, Rows rows) {
  auto& [span, known, is_done, has_only_lost_rows] = unread;
  // Every row of a dense span has been taken. It is read only since some have gone, whose places may be
  // reused.
  const Page page = rows == Rows::are_old || span.dense ? read(span.after, span.upto, Rows::are_old)
                                                        : read_firing(span.after, span.upto, known.all());
  Finds finds = take(page, known);
  for (int row = 0; row < page.size() && !span.dense; ++row) {
    if (known.contains(page.fingerprint(row))) continue;
    if (!finds.new_rows)
      finds.new_rows = {.lowest = page.position_value(row, 0),
                        .are_old = rows == Rows::are_old || table_.old_rows != nullptr};
    finds.new_rows->last = page.position(row);
    ++finds.new_rows->count;
  }
  if (table_.shape.cursor && !finds.changes.empty()) sort_out_late_rows(finds, page, unread);
  known.remove(page, page.size());

  const Position end = page.end(span.upto);
  const Span read = span_of(page.size(), span.after, end);
  finds.edit.put_spans.emplace_back(read, read.dense ? Fingerprints() : page.fingerprints());
  span.after = end;
  is_done = end == span.upto;
  if (is_done) return finds;
  if (span.dense) span.digest.count = std::stoll(span.upto.values[0]) - std::stoll(end.values[0]);
  finds.edit.put_spans.emplace_back(span, known.all());
  return finds;
}

void SpanChain::sort_out_late_rows(Finds& finds, const Page& page, const Unread<Span>& unread) {
  std::int64_t below = 0;
  for (int row = 0; row < page.size() && !layout_.tests.empty(); ++row)
    below += static_cast<int>(page.wanted(row) && !page.passes(row, 0));
  finds.new_rows->late = std::ssize(finds.changes) - below;
  if (below == 0) return;
  // The page is in the cursor's order, so the rows below are its first.
  if (!layout_.hashed.empty() && (!table_.spec.sweep_rows || has_only_edits(unread))) {
    finds.changes.erase(finds.changes.begin(), finds.changes.begin() + below);
  } else {
    finds.new_rows->below_cursor = below;
    finds.new_rows->highest_below = finds.changes[below - 1].cursor;
  }
}

// With no key, an edit looks like one row gone and another come. The page with the JSON may have been cut
// short, so this lists the whole span.
bool SpanChain::has_only_edits(const Unread<Span>& unread) {
  const Span& span = unread.range;
  KnownRows gone = unread.known;
  std::size_t come = 0;
  for (Position after = span.after; after != span.upto && come <= unread.known.all().size();) {
    const Page page = reader(Rows::are_old).read(after, span.upto, unread.known.all(), std::nullopt);
    gone.remove(page, page.size());
    // An edit may also move a row here from the end of the span before, with which it is tied.
    for (int row = 0; row < page.size(); ++row)
      come += static_cast<int>(!unread.known.contains(page.fingerprint(row)) &&
                               page.value(row, 0) != span.after.first_value());
    after = page.end(span.upto);
  }
  return !gone.all().empty() && come <= gone.all().size();
}

}  // namespace rowcall
