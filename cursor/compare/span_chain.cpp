#include "cursor/compare/span_chain.hpp"

#include "cursor/read/row_sql.hpp"
#include "cursor/watermark/late_causes.hpp"

namespace rowcall {
namespace {

// Small polls share a span, so that rereading takes few statements.
constexpr std::int64_t rows_to_share_a_span = 500;

std::vector<Span> required(std::vector<Span> spans) {
  if (spans.empty()) throw Damaged("a span is missing");
  return spans;
}

}  // namespace

std::vector<Column> span_order(const PollContext& poll) {
  const TableShape& shape = poll.shape;
  if (!shape.cursor) return shape.key;
  std::vector<Column> order{*shape.cursor};
  if (shape.cursor_is_unique && !poll.progress.copy) return order;
  std::ranges::copy_if(shape.key, std::back_inserter(order),
                       [&](const Column& column) { return column.name != shape.cursor->name; });
  return order;
}

SpanChain::SpanChain(PollContext& poll)
    : poll_(poll),
      reader_(poll.connection, poll.spec, poll.shape, poll.page_size, layout(false)),
      silent_reader_(poll.connection, poll.spec, poll.shape, poll.page_size, layout(true)) {}

RangeReader::Layout SpanChain::layout(bool silent) const {
  const TableShape& shape = poll_.shape;
  const std::optional<CursorProgress>& cursor = poll_.progress.cursor;
  RangeReader::Layout layout{.order = identifiers_of(span_order(poll_)),
                             .is_unique = shape.cursor_is_unique || shape.key_is_unique || shape.key.empty(),
                             .by_content = cursor && poll_.progress.copy,
                             .with_xmin = poll_.with_xmin};
  // A copy compares rows anyway, and its fingerprints depend on what is wanted.
  if (layout.by_content) return layout;
  if (silent) layout.wanted = pg::Sql("false");
  if (!cursor) return layout;

  // The flag tells a row that an open transaction could have written from one that nothing foretold.
  const CursorValue from = cursor->watermarks.lowest(poll_.order);
  if (from && !silent) layout.flag = compare_sql(*shape.cursor, ">=", *from);
  if (shape.cursor_is_unique || !shape.key.empty()) return layout;
  // An added column must not make old rows look new.
  for (const auto& name : cursor->hashed) {
    if (const Column* column = find_column(shape.columns, name)) layout.hashed.push_back(column->name);
  }
  if (layout.hashed.empty()) layout.hashed = identifiers_of(shape.columns);
  return layout;
}

std::vector<Span> SpanChain::spans_after(const Position& position) const {
  return required(poll_.store.spans_after(position, spans_per_page));
}

std::vector<Span> SpanChain::spans_upto(const Position& position) const {
  return required(poll_.store.spans_upto(position, spans_per_page));
}

void SpanChain::take(const Page& page, const KnownRows& known) {
  if (reader_.layout().by_content) {
    poll_.compare_with_copy(reader_, page, known, CompareMode::normal, std::nullopt);
    return;
  }
  poll_.batch.changes.reserve(page.size());
  for (int row = 0; row < page.size(); ++row) {
    // The server sends no JSON for a known row.
    if (!page.wanted(row)) continue;
    Change& change = poll_.batch.changes.emplace_back(reader_.change_for(page, row));
    if (poll_.shape.cursor) change.cursor = page.value(row, 0);
  }
}

Span SpanChain::span_of(const Page& page, const Position& after, const Position& upto) const {
  const bool counts_integers = !reader_.layout().by_content && after.values.size() == 1 &&
                               upto.values.size() == 1 && !after.before && !upto.before &&
                               reader_.layout().order.size() == 1 && reader_.layout().hashed.empty() &&
                               span_order(poll_)[0].kind == CursorKind::integer;
  const bool dense =
      counts_integers && std::stoll(upto.values[0]) - page.size() == std::stoll(after.values[0]);
  return {after, upto, dense, {page.size()}};
}

void SpanChain::append(const Page& page, const Position& after, const Position& upto) {
  Span span = span_of(page, after, upto);
  Fingerprints taken;
  // No poll rereads the baseline, so a new row shares no span with it.
  const bool stands_alone = after.values.empty() || after == poll_.progress.cursor->start();
  if (const auto last = stands_alone ? std::vector<Span>() : poll_.store.spans_upto(after, 1);
      !last.empty()) {
    const std::int64_t rows = last[0].digest.count + page.size();
    const bool shares = !last[0].dense && rows <= rows_to_share_a_span;
    if (shares || (span.dense && last[0].dense && rows <= most_dense_rows))
      span = {last[0].after, upto, !shares, {rows}};
    if (shares) taken = poll_.store.fingerprints_of(last)[0];
  }
  for (int row = 0; row < page.size() && !span.dense; ++row) taken.push_back(page.fingerprint(row));
  poll_.edit.put_spans.emplace_back(std::move(span), std::move(taken));
}

std::optional<Span> SpanChain::reread_page(const Span& span, bool silently) {
  KnownRows known(poll_.store.fingerprints_of(std::span(&span, 1))[0]);
  // Every row of a dense span has been taken.
  const Page page = silently || span.dense
                        ? silent_reader_.read(span.after, span.upto, {}, std::nullopt)
                        : reader_.read(span.after, span.upto, known.all(), poll_.budget.rows);
  take(page, known);
  if (!span.dense && !poll_.spec.keeps_copy) add_witness(page, known, silently);
  if (poll_.progress.cursor) sort_out_late_rows(page, span, known);
  known.remove(page);

  const Position end = page.more() ? page.position(page.size() - 1) : span.upto;
  const Span read = span_of(page, span.after, end);
  poll_.edit.put_spans.emplace_back(read, read.dense ? Fingerprints() : page.fingerprints());
  if (!page.more() || end == span.upto) return std::nullopt;
  Span rest{end, span.upto, span.dense, Digest::of(known.all())};
  if (span.dense) rest.digest.count = std::stoll(span.upto.values[0]) - std::stoll(end.values[0]);
  poll_.edit.put_spans.emplace_back(rest, known.all());
  return rest;
}

void SpanChain::add_witness(const Page& page, const KnownRows& known, bool silently) {
  Witness witness;
  const Column column = span_order(poll_)[0];
  int last = 0;
  for (int row = 0; row < page.size(); ++row) {
    if (known.contains(page.fingerprint(row))) continue;
    last = row;
    if (witness.rows++ == 0) witness.lowest = {page.position(row).values[0]};
  }
  // A time or a random key is not drawn a second time.
  if (witness.rows == 0 || column.kind == CursorKind::timestamp || column.kind == CursorKind::timestamptz ||
      column.type.name.name() == "uuid")
    return;
  witness.position = page.position(last);
  if (poll_.progress.cursor) witness.frontier = poll_.progress.cursor->frontier;
  if (silently) {
    // The job can go back no further than to the end of its baseline.
    poll_.progress.server.witnesses.clear();
    poll_.progress.sweep.last_listed_key = witness.position.first_value();
  }
  poll_.progress.server.add_witness(std::move(witness));
}

// With no key, an edit looks like one row gone and another come. The page with the JSON may have been cut
// short, so this lists the whole span.
bool SpanChain::has_only_edits(const Span& span, const KnownRows& known) {
  PageSize whole;
  RangeReader reader(poll_.connection, poll_.spec, poll_.shape, whole, silent_reader_.layout());
  const Page page = reader.read(span.after, span.upto, known.all(), std::nullopt);
  KnownRows gone = known;
  gone.remove(page);
  std::size_t come = 0;
  // An edit may also move a row here from the end of the span before, with which it is tied.
  for (int row = 0; row < page.size(); ++row)
    come += static_cast<int>(!known.contains(page.fingerprint(row)) &&
                             page.value(row, 0) != span.after.first_value());
  return !page.more() && !gone.all().empty() && come <= gone.all().size();
}

// The batch holds the page's changes and no others.
void SpanChain::sort_out_late_rows(const Page& page, const Span& span, const KnownRows& known) {
  std::vector<Change>& changes = poll_.batch.changes;
  std::int64_t below = 0;
  for (int row = 0; row < page.size() && !changes.empty() && !reader_.layout().flag.empty(); ++row)
    below += static_cast<int>(page.wanted(row) && !page.flagged(row));
  poll_.progress.cursor->late_rows += std::ssize(changes) - below;
  if (below == 0) return;

  if (!reader_.layout().hashed.empty() && (!poll_.spec.sweep_rows || has_only_edits(span, known))) {
    // The page is in the cursor's order, so those rows are its first.
    changes.erase(changes.begin(), changes.begin() + below);
  } else {
    poll_.progress.sweep.rows_below_cursor += below;
    explain_rows_below_cursor(poll_, changes[below - 1].cursor);
  }
}

}  // namespace rowcall
