#include "cursor/watermark/cursor_scan.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "cursor/compare/safety_sweep.hpp"
#include "cursor/read/observation.hpp"
#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

// Gives those of the known rows that are in the span now.
Fingerprints still_in(PollContext& poll, const Span& span, const KnownRows& known) {
  SpanChain chain(poll);
  Fingerprints found;
  for (Position after = span.after;;) {
    const Page page = chain.silent_reader().read(after, span.upto, {}, std::nullopt);
    std::ranges::copy_if(page.fingerprints(), std::back_inserter(found),
                         [&](Fingerprint each) { return known.contains(each); });
    if (!page.more()) return found;
    after = page.position(page.size() - 1);
  }
}

// Gives an order that knows `value` and the cursor value at each span's end.
CursorOrder rank_span_ends(const PollContext& poll, const std::vector<Span>& spans,
                           const CursorValue& value) {
  std::vector<CursorValue> values{value};
  for (const Span& span : spans) values.push_back(span.upto.first_value());
  return rank_values(poll.connection, *poll.shape.cursor, values);
}

}  // namespace

CursorProgress CursorScan::starting_at(const CursorValue& base, bool has_history_at_base) {
  const bool tied = base && has_history_at_base;
  return {.base = base,
          .watermarks = {.top = base, .safe = base},
          .oldest = Position::at(base, tied),
          .frontier = Position::at(base, tied),
          .base_is_history = tied,
          .listing_history = tied};
}

void CursorScan::rewind(PollContext& poll, const Position& position) {
  poll.progress.cursor->oldest = poll.progress.cursor->frontier = position;
  poll.progress.cursor->order.clear();
  poll.progress.sweep.forget_spans();
  poll.edit.forget_spans = true;
}

void CursorScan::go_back_to(PollContext& poll, const Position& position) {
  std::optional<CursorProgress>& cursor = poll.progress.cursor;
  const Column column = span_order(poll)[0];
  const CursorValue value = position.first_value();
  if (cursor) {
    std::vector<CursorValue> values = cursor->watermarks.values();
    values.insert(values.end(), {value, cursor->base, cursor->frontier.first_value()});
    const CursorOrder& order = poll.order = rank_values(poll.connection, column, values);
    // The job may be reading those rows again already.
    if (order.below(cursor->frontier.first_value(), value)) return;
    cursor->watermarks.go_back_to(value, order);
    cursor->writes_at_last_reread.reset();
    if (order.below(value, cursor->base)) {
      cursor->base = value;
      cursor->base_is_history = cursor->listing_history = false;
    }
  }

  // The spans that may hold the position become one that ends there.
  const Position oldest = cursor ? cursor->oldest : Position();
  Span kept{cursor ? cursor->frontier : Position(), position};
  Fingerprints taken;
  bool is_found = value && kept.after == position;
  for (bool first = !cursor; value && !is_found && (std::exchange(first, false) || kept.after != oldest);) {
    const std::vector<Span> last = poll.store.spans_upto(kept.after, 1);
    if (last.empty()) throw Damaged("a span is missing");
    const CursorValue start = last[0].after.first_value();
    const CursorOrder order = rank_values(poll.connection, column, {start, value});
    poll.edit.drop_spans.push_back(kept.after = last[0].after);
    kept.dense = last[0].dense;
    const Fingerprints more =
        order.below(value, start) ? Fingerprints() : poll.store.fingerprints_of(last)[0];
    taken.insert(taken.end(), more.begin(), more.end());
    is_found = kept.after == position || order.below(start, value) || (start == value && kept.after.before);
  }
  if (is_found && kept.after != position) {
    if (kept.dense) kept.digest.count = std::stoll(*value) - std::stoll(kept.after.values[0]);
    poll.edit.put_spans.emplace_back(
        kept, kept.dense ? Fingerprints() : still_in(poll, kept, KnownRows(std::move(taken))));
  }
  poll.edit.forget_spans = !is_found;
  if (!is_found) poll.progress.sweep.forget_spans();
  if (!cursor) {
    poll.edit.put_spans.emplace_back(Span{position}, Fingerprints());
    return;
  }
  cursor->frontier = position;
  if (!is_found) cursor->oldest = position;
}

// Spans made under another key say nothing about the rows, so the unsettled ones are taken once more.
void CursorScan::adopt_layout() {
  const RangeReader::Layout& layout = chain_.reader().layout();
  const std::vector<std::string> types = types_of(span_order(poll_));
  if (!progress_.order.empty() &&
      (progress_.order != names_of(layout.order) || progress_.hashed != names_of(layout.hashed) ||
       progress_.by_content != layout.by_content || (!progress_.types.empty() && progress_.types != types))) {
    const CursorValue lowest = progress_.watermarks.lowest(poll_.order);
    const CursorValue frontier = progress_.frontier.first_value();
    const auto order = rank_values(poll_.connection, *poll_.shape.cursor, {lowest, frontier, progress_.base});
    const CursorValue again = order.lower(lowest, frontier);
    const bool from_base = !order.below(progress_.base, again);
    // Once history has been listed, an unread row at the base cannot be told from it, and so both fire.
    progress_.listing_history = progress_.listing_history && from_base;
    rewind(poll_, from_base ? progress_.start() : Position::at(again, may_tie()));
    poll_.progress.server.shorten_witnesses();
    log::write(log::Level::warn, {},
               fmt::format("the columns that identify a row of {} have changed; its newest rows may fire "
                           "again, and a row that has come below the cursor since the last sweep will not",
                           poll_.spec.name.text()));
  }
  progress_.order = names_of(layout.order);
  progress_.types = types;
  progress_.hashed = names_of(layout.hashed);
  progress_.by_content = layout.by_content;
}

Generator<Batch> CursorScan::prepare() {
  const bool spans_predate_copy = poll_.progress.copy && !progress_.by_content && !progress_.order.empty() &&
                                  poll_.progress.copy->unsettled_after;
  if (spans_predate_copy) co_yield copy_unsettled_rows();
  adopt_layout();
  if (poll_.edit.forget_spans) co_yield poll_.commit();
  if (progress_.listing_history) {
    const Position base = Position::at(progress_.base);
    co_yield read_new(chain_.silent_reader(), base);
    progress_.listing_history = false;
  }
  SafetySweep safety_sweep(poll_);
  co_yield safety_sweep.extend_baseline();
}

// Only the spans know which unsettled rows have fired, so those rows enter a new copy first, and the ones
// that are in no span fire now. Any other row that the first sweep finds there has committed since.
Generator<Batch> CursorScan::copy_unsettled_rows() {
  Position& unsettled_after = poll_.progress.copy->unsettled_after.value();
  while (progress_.oldest != progress_.frontier) {
    co_yield poll_.offer_stop();
    const std::vector<Span> spans = {chain_.spans_after(progress_.oldest)[0]};
    Span rest = spans[0];
    poll_.edit.drop_spans.push_back(rest.after);
    if (rest.dense && rest.after == unsettled_after) {
      // A dense span has no room for a late row, and this one may cover most of the table.
      progress_.oldest = unsettled_after = rest.upto;
      continue;
    }
    const Fingerprints taken = poll_.store.fingerprints_of(spans)[0];
    RangeReader::Layout layout = chain_.reader().layout();
    layout.flag = rest.dense ? pg::Sql("false") : chain_.reader().sql().is_not_among(progress_.order, taken);
    RangeReader reader(poll_.connection, poll_.spec, poll_.shape, poll_.page_size, layout);
    const Page page = reader.read(rest.after, rest.upto, {}, std::nullopt);
    poll_.compare_with_copy(reader, page, {}, CompareMode::first_copy, std::nullopt);
    progress_.oldest = rest.after = page.more() ? page.position(page.size() - 1) : rest.upto;
    if (page.more()) poll_.edit.put_spans.emplace_back(rest, taken);
  }
  rewind(poll_, unsettled_after);
}

Generator<Batch> CursorScan::catch_up() {
  // The poll may be cut short below, and so may every later one.
  forget_settled_spans();
  const std::optional<std::int64_t> writes = writes_behind_closed_ties();
  if (writes && writes == progress_.writes_at_last_reread) {
    progress_.watermarks.reread_from.reset();
    co_return;
  }
  progress_.writes_at_last_reread.reset();
  for (Position next = first_to_reread(); next != progress_.frontier;) {
    co_yield poll_.offer_stop();
    std::vector<Span> spans = chain_.spans_after(next);
    next = spans.back().upto;
    std::erase_if(spans, [](const Span& span) { return span.dense; });
    spans = chain_.reader().differing(spans);
    for (const Span& span : spans) {
      for (std::optional<Span> rest = span; rest;) {
        co_yield poll_.offer_stop();
        rest = chain_.reread_page(*rest);
        co_yield poll_.commit();
      }
    }
  }
  progress_.watermarks.reread_from.reset();

  const Position top = Position::at(progress_.watermarks.top);
  // With a cursor that is a whole position, nothing can be tied with the frontier.
  if (progress_.watermarks.top && progress_.frontier != top) co_yield read_new(chain_.reader(), top);
  progress_.writes_at_last_reread = writes;
  forget_settled_spans();
}

// Every poll rereads the rows at `top`. That is too costly if thousands are tied there, and needless once the
// clock has left them behind: only a backdated row can join them. The server's count of the table's writes
// shows such a row within seconds, so this gives that count, and nothing in any other case.
std::optional<std::int64_t> CursorScan::writes_behind_closed_ties() const {
  const Watermarks& marks = progress_.watermarks;
  if (!marks.is_top_closed() || marks.reread_from != marks.top ||
      progress_.frontier.first_value() != marks.top)
    return std::nullopt;
  const std::vector<Span> newest = poll_.store.spans_upto(progress_.frontier, 3);
  if (newest.size() < 3 || newest.back().upto.first_value() != marks.top) return std::nullopt;
  const std::int64_t writes =
      pg::read(poll_.connection, pg::Sql("WITH RECURSIVE parts(oid) AS (SELECT ")
                                     << pg::number(poll_.shape.oid)
                                     << "::oid UNION SELECT inhrelid FROM pg_catalog.pg_inherits, parts "
                                        "WHERE inhparent = parts.oid) "
                                        "SELECT sum(pg_catalog.pg_stat_get_tuples_inserted(oid) + "
                                        "pg_catalog.pg_stat_get_tuples_updated(oid)) FROM parts")
          .integer(0, 0);
  // A view or a standby counts nothing, so there only a sweep would find the row.
  const bool is_swept = poll_.spec.keeps_copy || poll_.spec.sweep_rows;
  return writes > 0 || is_swept ? std::optional(writes) : std::nullopt;
}

Position CursorScan::first_to_reread() const {
  const std::optional<CursorValue>& from = progress_.watermarks.reread_from;
  Position first = progress_.frontier;
  while (from && first != progress_.oldest) {
    const std::vector<Span> spans = chain_.spans_upto(first);
    const CursorOrder order = rank_span_ends(poll_, spans, *from);
    for (const Span& span : spans) {
      const CursorValue end = span.upto.first_value();
      const bool ends_at_value = end == *from && (span.upto.before || (!may_tie() && !progress_.by_content));
      if (first == progress_.oldest || first == progress_.start() || ends_at_value || order.below(end, *from))
        return first;
      first = span.after;
    }
  }
  return first;
}

Generator<Batch> CursorScan::read_new(RangeReader& reader, const Position& upto) {
  for (bool more = true; more;) {
    co_yield poll_.offer_stop();
    const Page page = reader.read(progress_.frontier, upto, {},
                                  progress_.listing_history ? std::nullopt : poll_.budget.rows);
    if (page.size() == 0) break;
    more = page.more();

    if (!progress_.listing_history) chain_.take(page, {});
    const Position end = page.position(page.size() - 1);
    chain_.append(page, std::exchange(progress_.frontier, end), end);
    // A copy shows by itself what a server has lost.
    if (!progress_.listing_history && !poll_.spec.keeps_copy)
      poll_.progress.server.add_witness({end, page.size()});
    co_yield poll_.commit();
  }
}

// The safety sweep needs the spans of the newest rows, however settled they are.
void CursorScan::forget_settled_spans() {
  // The copy that the job is about to make takes over from all of them.
  if (poll_.spec.keeps_copy && !poll_.progress.copy) return;
  const CursorValue lowest = progress_.watermarks.lowest(poll_.order);
  const std::optional<std::int64_t> kept = progress_.by_content ? std::nullopt : poll_.spec.sweep_rows;
  std::int64_t spare = kept && poll_.edit.drop_spans.empty() ? poll_.store.rows_in_spans() - *kept : 0;
  while (progress_.oldest != progress_.frontier && (!kept || spare > 0)) {
    const std::vector<Span> spans = chain_.spans_after(progress_.oldest);
    if (kept && spans[0].digest.count > spare) return;
    const CursorOrder order = rank_span_ends(poll_, spans, lowest);
    for (const Span& span : spans) {
      spare -= span.digest.count;
      if ((kept && spare < 0) || !order.below(span.upto.first_value(), lowest)) return;
      poll_.edit.drop_spans.push_back(std::exchange(progress_.oldest, span.upto));
    }
  }
}

}  // namespace rowcall
