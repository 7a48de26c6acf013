#include "cursor/follower.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <future>

#include "core/log.hpp"
#include "cursor/comparison.hpp"
#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::size_t spans_per_transaction = 16;
// Small polls share a span, so that looking again takes few statements.
constexpr std::size_t rows_to_share_a_span = 500;

Mark cursor_of(const Position& position) {
  return position.values.empty() ? Mark() : Mark(position.values[0]);
}

Position position_of(const Mark& value, bool before) {
  return value ? Position{{*value}, before} : Position{};
}

std::vector<std::string> names_of(const std::vector<pg::Identifier>& identifiers) {
  std::vector<std::string> names;
  names.reserve(identifiers.size());
  for (const auto& identifier : identifiers) names.push_back(identifier.name());
  return names;
}

Span existing(std::optional<Span> span) {
  if (!span) throw Damaged("a span is missing");
  return std::move(*span);
}

}  // namespace

CursorProgress Follower::starting_at(const Start& start, const HeadReading& reading,
                                     pg::Connection& connection, const TableShape& shape) {
  CursorProgress progress;
  if (start.kind == Start::Kind::now) progress.base = reading.head.maximum;
  if (start.kind == Start::Kind::value) progress.base = cursor_value(connection, shape, start.value);
  progress.ledger = Ledger::starting_at(progress.base);
  // Another row may yet come with the same value, so the ones that are there now have to be known.
  progress.base_is_history = start.kind == Start::Kind::now && progress.base && !shape.cursor_is_unique;
  progress.priming = progress.base_is_history;
  progress.oldest = progress.frontier = position_of(progress.base, progress.base_is_history);
  return progress;
}

Follower::Follower(const Poll& poll)
    : poll_(poll),
      progress_(*poll.progress.cursor),
      order_(order_of(poll.connection, *poll.shape.cursor)),
      reader_(poll.connection, poll.spec, poll.shape, poll.page_size, layout()) {
  adopt_layout();
}

RangeReader::Layout Follower::layout() const {
  const TableShape& shape = poll_.shape;
  const bool keeps_copy = poll_.progress.copy.has_value();
  RangeReader::Layout layout{.order = {shape.cursor->name},
                             .is_unique = shape.cursor_is_unique || shape.key_is_unique || shape.key.empty(),
                             .by_content = keeps_copy,
                             .with_xmin = poll_.with_xmin};
  if (shape.cursor_is_unique && !keeps_copy) return layout;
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
  if (const Mark lowest = progress_.ledger.lowest(order_); lowest && !progress_.frontier.values.empty()) {
    layout.wanted << shape.cursor->name
                  << " >= " << pg::Param{order_.lower(lowest, cursor_of(progress_.frontier))};
  }
  return layout;
}

// Spans made under another key say nothing about the rows, so the unsettled ones are taken once more.
void Follower::adopt_layout() {
  const RangeReader::Layout current = layout();
  std::vector<std::string> order = names_of(current.order);
  if (current.by_content) order.emplace_back();
  const std::vector<std::string> hashed = names_of(current.hashed);
  if (order == progress_.order && hashed == progress_.hashed) return;
  const bool first = progress_.order.empty();
  progress_.order = order;
  progress_.hashed = hashed;
  if (first) return;

  const Mark again = order_.lower(progress_.ledger.lowest(order_), cursor_of(progress_.frontier));
  const bool from_base = !order_.below(progress_.base, again);
  // Once history has been listed, an unread row at the base cannot be told from it, and so both fire.
  progress_.priming = progress_.priming && from_base;
  progress_.oldest = progress_.frontier =
      from_base ? position_of(progress_.base, progress_.base_is_history)
                : position_of(again, !poll_.shape.cursor_is_unique || is_clock(*poll_.shape.cursor->kind));
  poll_.save({.forget_spans = true});
  log::write(log::Level::warn, {},
             fmt::format("the columns that identify a row of {} have changed; its newest rows may fire again",
                         poll_.spec.name.text()));
}

bool Follower::prime() {
  if (!progress_.priming) return true;
  RangeReader::Layout silent = layout();
  // A copy compares rows anyway, and its fingerprints depend on what is wanted.
  if (!silent.by_content) silent.wanted = pg::Sql("false");
  RangeReader reader(poll_.connection, poll_.spec, poll_.shape, poll_.page_size, silent);
  progress_.priming = !read_new(reader, position_of(progress_.base, false));
  return !progress_.priming;
}

bool Follower::catch_up() {
  const Mark& top = progress_.ledger.top;
  // With a cursor that is a whole position, nothing can be tied with the frontier.
  const bool at_top = !top || progress_.frontier == position_of(top, false);
  const bool done = look_again() && (at_top || read_new(reader_, position_of(top, false)));
  forget_settled_spans();
  return done;
}

bool Follower::look_again() {
  std::optional<Mark>& owed = progress_.ledger.owed;
  if (!owed) return true;
  Position next = progress_.frontier;
  while (next != progress_.oldest && !order_.below(cursor_of(next), *owed)) {
    next = existing(poll_.memory.span_upto(next)).after;
  }
  while (next != progress_.frontier) {
    if (!poll_.pace.allows_more()) return false;
    std::vector<Span> spans;
    std::vector<RangeReader::Expectation> expected;
    while (next != progress_.frontier && spans.size() < spans_per_transaction) {
      Span span = existing(poll_.memory.span_after(next));
      next = span.upto;
      if (span.dense) continue;
      expected.push_back({span.after, span.upto, Digest::of(span.taken)});
      spans.push_back(std::move(span));
    }
    const std::vector<bool> unchanged = reader_.verify(expected);
    for (std::size_t index = 0; index < spans.size(); ++index) {
      if (!unchanged[index] && !read_again(spans[index])) return false;
    }
  }
  owed.reset();
  return true;
}

bool Follower::read_again(const Span& span) {
  KnownRows known(span.taken);
  Position after = span.after;
  while (poll_.pace.allows_more()) {
    const Page page = reader_.read({after, span.upto}, known.all(), poll_.pace.rows);
    Step step;
    for (int row = 0; row < page.size(); ++row) {
      if (!known.contains(page.fingerprint(row))) take(page, row, step);
    }
    progress_.late_rows += std::ssize(step.changes);

    const Position end = page.more() ? page.position(page.size() - 1) : span.upto;
    step.put_spans.push_back({after, end, false, page.fingerprints()});
    known.remove(page);
    if (page.more()) step.put_spans.push_back({end, span.upto, false, known.all()});
    poll_.save(std::move(step));
    if (!page.more()) return true;
    after = end;
  }
  return false;
}

bool Follower::read_new(RangeReader& reader, const Position& upto) {
  const auto most_rows = [&] { return progress_.priming ? std::nullopt : poll_.pace.rows; };
  const auto read = [&](const Position& after) { return reader.read({after, upto}, {}, most_rows()); };
  std::future<Page> ahead;
  while (poll_.pace.allows_more()) {
    const Page page = ahead.valid() ? ahead.get() : read(progress_.frontier);
    if (page.size() == 0) return true;
    // The server renders the next page while this one is saved.
    if (page.more() && !poll_.pace.rows && !poll_.page_size.is_cautious())
      ahead = std::async(std::launch::async, read, page.position(page.size() - 1));

    Step step;
    step.changes.reserve(page.size());
    for (int row = 0; row < page.size() && !progress_.priming; ++row) take(page, row, step);
    extend_spans(page, step);
    poll_.save(std::move(step));
    if (!page.more()) return true;
  }
  return false;
}

void Follower::extend_spans(const Page& page, Step& step) {
  Span span{progress_.frontier, page.position(page.size() - 1)};
  if (poll_.shape.cursor->kind == CursorKind::integer && progress_.order.size() == 1 &&
      progress_.hashed.empty() && !span.after.values.empty() && !span.after.before) {
    span.dense = std::stoll(span.upto.values[0]) - page.size() == std::stoll(span.after.values[0]);
  }

  std::optional<Span> last;
  if (progress_.frontier != progress_.oldest) last = existing(poll_.memory.span_upto(progress_.frontier));
  progress_.frontier = span.upto;
  if (last && !last->dense && last->taken.size() + page.size() <= rows_to_share_a_span) {
    span = {last->after, span.upto, false, page.fingerprints()};
    span.taken.insert(span.taken.end(), last->taken.begin(), last->taken.end());
  } else if (!span.dense) {
    span.taken = page.fingerprints();
  } else if (last && last->dense) {
    span.after = last->after;
  }
  step.put_spans.push_back(std::move(span));
}

void Follower::take(const Page& page, int row, Step& step) {
  const std::size_t before = step.changes.size();
  if (poll_.progress.copy) {
    compare_with_copy({reader_, page, row}, poll_.memory, std::nullopt, Silence::none, step);
  } else if (page.wanted(row)) {
    step.changes.push_back(reader_.change_for(page, row));
  }
  if (step.changes.size() > before) step.changes.back().cursor = page.value(row, 0);
}

void Follower::forget_settled_spans() {
  const Mark lowest = progress_.ledger.lowest(order_);
  Step step;
  while (progress_.oldest != progress_.frontier) {
    const Span span = existing(poll_.memory.span_after(progress_.oldest));
    if (!order_.below(cursor_of(span.upto), lowest)) break;
    step.drop_spans.push_back(std::exchange(progress_.oldest, span.upto));
  }
  if (!step.drop_spans.empty()) poll_.save(std::move(step));
}

}  // namespace rowcall
