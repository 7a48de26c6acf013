#include "cursor/cursor_scan.hpp"

#include <fmt/core.h>

#include <future>

#include "core/log.hpp"
#include "cursor/observation.hpp"
#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

constexpr int spans_per_page = 16;
// Small polls share a span, so that rereading takes few statements.
constexpr std::int64_t rows_to_share_a_span = 500;

std::vector<Span> required(std::vector<Span> spans) {
  if (spans.empty()) throw Damaged("a span is missing");
  return spans;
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
  poll.edit.forget_spans = true;
}

CursorScan::CursorScan(PollContext& poll)
    : poll_(poll),
      progress_(*poll.progress.cursor),
      reader_(poll.connection, poll.spec, poll.shape, poll.page_size, current_layout()) {}

RangeReader::Layout CursorScan::current_layout() const {
  const TableShape& shape = poll_.shape;
  RangeReader::Layout layout{.order = {shape.cursor->name},
                             .is_unique = shape.cursor_is_unique || shape.key_is_unique || shape.key.empty(),
                             .by_content = poll_.progress.copy.has_value(),
                             .with_xmin = poll_.with_xmin};
  if (shape.cursor_is_unique && !layout.by_content) return layout;
  for (const Column& column : shape.key) {
    if (column.name != shape.cursor->name) layout.order.push_back(column.name);
  }
  if (!shape.key.empty()) return layout;

  // An added column must not make old rows look new.
  for (const auto& name : progress_.hashed) {
    if (const Column* column = find_column(shape.columns, name)) layout.hashed.push_back(column->name);
  }
  if (layout.hashed.empty()) layout.hashed = identifiers_of(shape.columns);
  // With no key an edited row looks new, which is only worth the risk where a late one can be.
  const CursorValue from =
      poll_.order.lower(progress_.watermarks.lowest(poll_.order), progress_.frontier.first_value());
  if (from) layout.wanted = compare_sql(*shape.cursor, ">=", *from);
  return layout;
}

// Spans made under another key say nothing about the rows, so the unsettled ones are taken once more.
void CursorScan::adopt_layout() {
  const RangeReader::Layout& layout = reader_.layout();
  const std::vector<std::string> types = types_of(columns_named(poll_.shape, layout.order));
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
    const bool may_tie = !poll_.shape.cursor_is_unique || is_clock(*poll_.shape.cursor->kind);
    rewind(poll_, from_base ? Position::at(progress_.base, progress_.base_is_history)
                            : Position::at(again, may_tie));
    log::write(
        log::Level::warn, {},
        fmt::format("the columns that identify a row of {} have changed; its newest rows may fire again",
                    poll_.spec.name.text()));
  }
  progress_.order = names_of(layout.order);
  progress_.types = types;
  progress_.hashed = names_of(layout.hashed);
  progress_.by_content = layout.by_content;
}

Generator<Batch> CursorScan::prepare() {
  const bool spans_predate_copy = poll_.progress.copy && !progress_.by_content && !progress_.order.empty();
  if (spans_predate_copy) co_yield copy_unsettled_rows();
  adopt_layout();
  if (poll_.edit.forget_spans) co_yield poll_.commit();
  if (!progress_.listing_history) co_return;

  RangeReader::Layout layout = reader_.layout();
  // A copy compares rows anyway, and its fingerprints depend on what is wanted.
  if (!layout.by_content) layout.wanted = pg::Sql("false");
  RangeReader reader(poll_.connection, poll_.spec, poll_.shape, poll_.page_size, layout);
  const Position base = Position::at(progress_.base);
  co_yield read_new(reader, base);
  progress_.listing_history = false;
}

// Only the spans know which unsettled rows have fired, so those rows enter a new copy first, and the ones
// that are in no span fire now. Any other row that the first sweep finds there has committed since.
Generator<Batch> CursorScan::copy_unsettled_rows() {
  Position& unsettled_after = poll_.progress.copy->unsettled_after.value();
  while (progress_.oldest != progress_.frontier) {
    co_yield poll_.offer_stop();
    const std::vector<Span> spans = required(poll_.store.spans_after(progress_.oldest, 1));
    Span rest = spans[0];
    poll_.edit.drop_spans.push_back(rest.after);
    if (rest.dense && rest.after == unsettled_after) {
      // A dense span has no room for a late row, and this one may cover most of the table.
      progress_.oldest = unsettled_after = rest.upto;
      continue;
    }
    const Fingerprints taken = poll_.store.fingerprints_of(spans)[0];
    RangeReader::Layout layout = reader_.layout();
    layout.flag = rest.dense ? pg::Sql("false") : reader_.is_not_among(progress_.order, taken);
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
  for (Position next = first_to_reread(); next != progress_.frontier;) {
    co_yield poll_.offer_stop();
    std::vector<Span> spans = required(poll_.store.spans_after(next, spans_per_page));
    next = spans.back().upto;
    std::erase_if(spans, [](const Span& span) { return span.dense; });
    spans = reader_.differing(spans);
    std::vector<Fingerprints> taken = poll_.store.fingerprints_of(spans);
    for (std::size_t index = 0; index < spans.size(); ++index) co_yield reread(spans[index], taken[index]);
  }
  progress_.watermarks.reread_from.reset();

  const Position top = Position::at(progress_.watermarks.top);
  // With a cursor that is a whole position, nothing can be tied with the frontier.
  if (progress_.watermarks.top && progress_.frontier != top) co_yield read_new(reader_, top);
  forget_settled_spans();
}

Position CursorScan::first_to_reread() const {
  const std::optional<CursorValue>& from = progress_.watermarks.reread_from;
  Position first = progress_.frontier;
  while (from && first != progress_.oldest) {
    const std::vector<Span> spans = required(poll_.store.spans_upto(first, spans_per_page));
    const CursorOrder order = rank_span_ends(poll_, spans, *from);
    for (const Span& span : spans) {
      if (first == progress_.oldest || order.below(span.upto.first_value(), *from)) return first;
      first = span.after;
    }
  }
  return first;
}

Generator<Batch> CursorScan::reread(const Span& span, Fingerprints& taken) {
  KnownRows known(std::move(taken));
  for (Position after = span.after; after != span.upto;) {
    co_yield poll_.offer_stop();
    const Page page = reader_.read(after, span.upto, known.all(), poll_.budget.rows);
    take(page, known);
    progress_.late_rows += std::ssize(poll_.batch.changes);

    const Position end = page.more() ? page.position(page.size() - 1) : span.upto;
    poll_.edit.put_spans.emplace_back(Span{after, end}, page.fingerprints());
    known.remove(page);
    if (end != span.upto) poll_.edit.put_spans.emplace_back(Span{end, span.upto}, known.all());
    after = end;
    co_yield poll_.commit();
  }
}

Generator<Batch> CursorScan::read_new(RangeReader& reader, const Position& upto) {
  // In a unity build, GCC warns of a coroutine that keeps a variable of a lambda's own type.
  const std::function<Page(const Position&)> read = [&](const Position& after) {
    return reader.read(after, upto, {}, progress_.listing_history ? std::nullopt : poll_.budget.rows);
  };
  std::future<Page> ahead;
  for (bool more = true; more;) {
    co_yield poll_.offer_stop();
    const Page page = ahead.valid() ? ahead.get() : read(progress_.frontier);
    if (page.size() == 0) break;
    more = page.more();
    // The server renders the next page while the caller commits this one.
    if (more && !poll_.budget.rows && !poll_.page_size.is_cautious())
      ahead = std::async(std::launch::async, read, page.position(page.size() - 1));

    if (!progress_.listing_history) take(page, {});
    extend_spans(page);
    co_yield poll_.commit();
  }
}

void CursorScan::extend_spans(const Page& page) {
  Span span{progress_.frontier, page.position(page.size() - 1)};
  span.dense = poll_.shape.cursor->kind == CursorKind::integer && span.upto.values.size() == 1 &&
               !progress_.by_content && !span.after.values.empty() && !span.after.before &&
               std::stoll(span.upto.values[0]) - page.size() == std::stoll(span.after.values[0]);
  Fingerprints taken;
  if (span.after != progress_.oldest) {
    const std::vector<Span> last = required(poll_.store.spans_upto(span.after, 1));
    const bool shares = !last[0].dense && last[0].digest.count + page.size() <= rows_to_share_a_span;
    if (shares || (span.dense && last[0].dense)) span = {last[0].after, span.upto, !shares};
    if (shares) taken = poll_.store.fingerprints_of(last)[0];
  }
  for (int row = 0; row < page.size() && !span.dense; ++row) taken.push_back(page.fingerprint(row));
  progress_.frontier = span.upto;
  poll_.edit.put_spans.emplace_back(std::move(span), std::move(taken));
}

void CursorScan::take(const Page& page, const KnownRows& known) {
  if (poll_.progress.copy) {
    poll_.compare_with_copy(reader_, page, known, CompareMode::normal, std::nullopt);
    return;
  }
  poll_.batch.changes.reserve(page.size());
  for (int row = 0; row < page.size(); ++row) {
    // The server sends no JSON for a known row.
    if (page.wanted(row))
      poll_.batch.changes.emplace_back(reader_.change_for(page, row)).cursor = page.value(row, 0);
  }
}

void CursorScan::forget_settled_spans() {
  const CursorValue lowest = progress_.watermarks.lowest(poll_.order);
  while (progress_.oldest != progress_.frontier) {
    const std::vector<Span> spans = required(poll_.store.spans_after(progress_.oldest, spans_per_page));
    const CursorOrder order = rank_span_ends(poll_, spans, lowest);
    for (const Span& span : spans) {
      if (!order.below(span.upto.first_value(), lowest)) return;
      poll_.edit.drop_spans.push_back(std::exchange(progress_.oldest, span.upto));
    }
  }
}

}  // namespace rowcall
