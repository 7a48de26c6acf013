#include "cursor/watermark/cursor_scan.hpp"

#include <fmt/core.h>

#include "core/log.hpp"

namespace rowcall {

using Base = CursorProgress::Base;

CursorProgress CursorProgress::starting_at(const CursorValue& base, bool may_have_ties) {
  CursorProgress progress{
      base, base && may_have_ties ? Base::listing_ties : Base::exclusive, {.top = base, .safe = base}};
  progress.read_again_after(progress.start());
  return progress;
}

// Gives an order that knows `value` and the cursor value at each span's end.
CursorOrder CursorScan::rank_span_ends(const std::vector<Span>& spans, const CursorValue& value) const {
  std::vector<CursorValue> values{value};
  for (const Span& span : spans) values.push_back(span.upto.first_value());
  return table_.reader.rank(*table_.shape.cursor, values);
}

CursorEdit CursorScan::forget_all_spans() {
  const CursorValue lowest = progress_.watermarks.lowest(order_);
  const CursorValue frontier = spans_.frontier.first_value();
  const auto order = table_.reader.rank(*table_.shape.cursor, {lowest, frontier, progress_.base});
  const CursorValue again = order.lower(lowest, frontier);
  const bool from_base = !order.below(progress_.base, again);
  // Once the old rows have been listed, an unread row at the base cannot be told from them, and so both fire.
  if (progress_.base_is == Base::listing_ties && !from_base) progress_.base_is = Base::ties_listed;
  progress_.read_again_after(from_base ? progress_.start() : Position::at(again, may_tie()));
  return sweep_.forget_spans();
}

// Spans whose columns have gone say nothing about the rows, so the unsettled ones are taken once more.
CursorEdit CursorScan::adopt_layout() {
  SpanProgress now;
  now.describe(chain_.layout());
  CursorEdit edit;
  if (!spans_.order.empty() &&
      (spans_.order != now.order || spans_.hashed != now.hashed || spans_.by_content != now.by_content ||
       (!spans_.types.empty() && spans_.types != now.types))) {
    edit = forget_all_spans();
    log::write(log::Level::warn, {},
               fmt::format("the columns that identify a row of {} have changed; its newest rows may fire "
                           "again, and a row that has come below the cursor since the last sweep will not",
                           table_.spec.name.text()));
  }
  now.oldest = spans_.oldest;
  now.frontier = spans_.frontier;
  spans_ = std::move(now);
  return edit;
}

Generator<Finds> CursorScan::prepare() {
  Finds adopted{.edit = adopt_layout()};
  if (adopted.edit.forget_spans) co_yield adopted;
  if (progress_.base_is == Base::listing_ties) {
    const Position base = Position::at(progress_.base);
    co_yield read_new(base, SpanChain::Rows::are_old);
    progress_.base_is = Base::ties_listed;
  }
  // With a copy, its own sweep looks below the spans.
  if (spans_.by_content) co_return;
  const Position& lowest = sweep_.folded ? sweep_.folded->lowest : spans_.oldest;
  SpanSweep sweep = span_sweep();
  co_yield sweep.extend_baseline(spans_.oldest,
                                 progress_.base_is != Base::skips_ahead || lowest != progress_.start());
}

Generator<Finds> CursorScan::catch_up() {
  // This comes first too, since a job whose polls are all cut short would otherwise keep every span.
  co_yield forget_settled_spans();
  const std::optional<std::int64_t> writes = writes_behind_closed_ties();
  if (writes && writes == progress_.writes_at_last_reread) {
    progress_.watermarks.reread_from.reset();
    co_return;
  }
  progress_.writes_at_last_reread.reset();
  for (Position next = first_to_reread(); next != spans_.frontier;) {
    co_yield offer_stop();
    const std::vector<Span> spans = chain_.spans_after(next);
    next = spans.back().upto;
    co_yield reread_sparse(spans);
  }
  progress_.watermarks.reread_from.reset();
  co_yield read_to_top(SpanChain::Rows::fire);
  progress_.writes_at_last_reread = writes;
}

Generator<Finds> CursorScan::read_to_top(SpanChain::Rows rows) {
  const Position top = Position::at(progress_.watermarks.top);
  // With a cursor that is a whole position, nothing can be tied with the frontier.
  if (progress_.watermarks.top && spans_.frontier != top) co_yield read_new(top, rows);
}

// A dense span has no room for a new row.
Generator<Finds> CursorScan::reread_sparse(std::vector<Span> spans) {
  std::erase_if(spans, [](const Span& span) { return span.dense; });
  return chain_.reread(std::move(spans));
}

// Every poll rereads the rows at `top`. That is too costly if thousands are tied there, and needless once the
// clock has left them behind: only a backdated row can join them. The server's count of the table's writes
// shows such a row within seconds, so this gives that count, and nothing in any other case.
std::optional<std::int64_t> CursorScan::writes_behind_closed_ties() const {
  const Watermarks& marks = progress_.watermarks;
  if (!marks.is_top_closed() || marks.reread_from != marks.top || spans_.frontier.first_value() != marks.top)
    return std::nullopt;
  const std::vector<Span> newest = table_.store.spans_upto(spans_.frontier, 3);
  if (newest.size() < 3 || newest.back().upto.first_value() != marks.top) return std::nullopt;
  const std::int64_t writes = table_.reader.count_writes();
  // A view or a standby counts nothing, so there only a sweep would find the row.
  const bool is_swept = table_.spec.keeps_copy || table_.spec.sweep_rows;
  return writes > 0 || is_swept ? std::optional(writes) : std::nullopt;
}

Position CursorScan::first_to_reread() const {
  const std::optional<CursorValue>& from = progress_.watermarks.reread_from;
  Position first = spans_.frontier;
  while (from && first != spans_.oldest) {
    const std::vector<Span> spans = chain_.spans_upto(first);
    const CursorOrder order = rank_span_ends(spans, *from);
    for (const Span& span : spans) {
      const CursorValue end = span.upto.first_value();
      const bool ends_at_value = end == *from && (span.upto.before || (!may_tie() && !spans_.by_content));
      if (first == spans_.oldest || first == progress_.start() || ends_at_value || order.below(end, *from))
        return first;
      first = span.after;
    }
  }
  return first;
}

Generator<Finds> CursorScan::read_new(Position upto, SpanChain::Rows rows) {
  for (bool more = true; more;) {
    co_yield offer_stop();
    const Page page = chain_.read(spans_.frontier, upto, rows);
    if (page.size() == 0) break;
    more = page.more();
    const Position after = std::exchange(spans_.frontier, page.position(page.size() - 1));
    // No poll rereads the baseline, so a new row shares no span with it.
    Finds finds = chain_.append(page, after, spans_.frontier, rows, after != progress_.start());
    co_yield finds;
  }
}

Generator<Finds> CursorScan::forget_settled_spans() {
  const CursorValue lowest = progress_.watermarks.lowest(order_);
  // The sweep needs the spans of the newest rows, however settled they are.
  const std::optional<std::int64_t> kept = spans_.by_content ? std::nullopt : table_.spec.sweep_rows;
  std::int64_t spare = kept ? table_.store.rows_in_spans() - *kept : INT64_MAX;
  for (bool more = true; more && spare > 0 && spans_.oldest != spans_.frontier;) {
    std::vector<Span> spans = chain_.spans_after(spans_.oldest);
    if (spans[0].digest.count > spare) co_return;
    const CursorOrder order = rank_span_ends(spans, lowest);
    const auto first_kept = std::ranges::find_if(spans, [&](const Span& span) {
      return (spare -= span.digest.count) < 0 || !order.below(span.upto.first_value(), lowest);
    });
    more = first_kept == spans.end();
    spans.erase(first_kept, spans.end());
    if (spans.empty()) co_return;
    if (kept && table_.spec.folds_older_rows && !table_.spec.keeps_copy) {
      Finds folded{.edit = span_sweep().fold(spans, spans_.oldest),
                   .then = more ? Finds::Then::may_stop : Finds::Then::go_on};
      co_yield folded;
      continue;
    }
    // A row may have come into a span since the last sweep, and no later one will look there.
    if (kept) co_yield reread_sparse(spans);

    // That may have split them.
    Finds dropped{.then = more ? Finds::Then::may_stop : Finds::Then::go_on};
    while (spans_.oldest != spans.back().upto) {
      for (const Span& span : chain_.spans_after(spans_.oldest)) {
        if (spans_.oldest == spans.back().upto) break;
        dropped.edit.drop_spans.push_back(std::exchange(spans_.oldest, span.upto));
      }
    }
    co_yield dropped;
  }
}

}  // namespace rowcall
