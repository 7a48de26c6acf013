#include "cursor/rewind/go_back.hpp"

namespace rowcall {
namespace {

// Gives those of the known rows that are in the span now.
Fingerprints still_in(SpanChain& chain, const Span& span, const KnownRows& known) {
  Fingerprints found;
  // The one span of a small table without a cursor has both its ends written alike.
  for (Position after = span.after; true;) {
    const Page page = chain.read(after, span.upto, SpanChain::Rows::are_old);
    std::ranges::copy_if(page.fingerprints(), std::back_inserter(found),
                         [&](Fingerprint each) { return known.contains(each); });
    after = page.end(span.upto);
    if (after == span.upto) return found;
  }
}

// The spans that may hold the position become one that ends there. Gives nothing if it lies before all of
// them.
std::optional<CursorEdit> cut_spans(const WatchedTable& table, SpanProgress& spans, SpanSweepProgress& sweep,
                                    const Position& position) {
  const CursorValue value = position.first_value();
  if (!value) return std::nullopt;
  SpanChain chain(table, spans, false);
  CursorEdit edit;
  Span kept{spans.frontier, position};
  Fingerprints taken;
  bool is_among_folded = false;
  // Without a cursor, the spans' two ends are written alike.
  for (bool is_found = kept.after == position, at_end = !table.shape.cursor; !is_found; at_end = false) {
    if (!at_end && kept.after == (sweep.folded ? sweep.folded->floor() : spans.oldest)) return std::nullopt;
    is_among_folded |= sweep.folded && kept.after == spans.oldest;
    const std::vector<Span> last = required(table.store.spans_upto(kept.after, 1));
    const CursorValue start = last[0].after.first_value();
    const CursorOrder order = table.reader.rank(chain.layout().order[0], {start, value});
    edit.drop_spans.push_back(kept.after = last[0].after);
    kept.dense = last[0].dense;
    const Fingerprints more = order.below(value, start) ? Fingerprints()
                              : is_among_folded
                                  ? FoldedSpans(table, *sweep.folded, chain, spans.oldest).taken_in(last[0])
                                  : table.store.fingerprints_of(last)[0];
    taken.insert(taken.end(), more.begin(), more.end());
    is_found = kept.after == position || order.below(start, value) || (start == value && kept.after.before);
  }
  if (is_among_folded) {
    spans.oldest = kept.after;
    sweep.start_over();
  }
  if (kept.after == position) return edit;
  if (kept.dense) kept.digest.count = std::stoll(*value) - std::stoll(kept.after.values[0]);
  edit.put_spans.emplace_back(
      kept, kept.dense ? Fingerprints() : still_in(chain, kept, KnownRows(std::move(taken))));
  return edit;
}

}  // namespace

CursorEdit go_back_to(const WatchedTable& table, std::optional<CursorProgress>& cursor,
                      SpanSweepProgress& sweep, const Position& position) {
  if (!cursor) {
    SpanProgress all;
    std::optional<CursorEdit> edit = cut_spans(table, all, sweep, position);
    const Position rest = edit ? position : Position();
    if (!edit) edit = sweep.forget_spans();
    edit->put_spans.emplace_back(Span{rest}, Fingerprints());
    return *edit;
  }
  const CursorValue value = position.first_value();
  const CursorValue frontier = cursor->spans.frontier.first_value();
  std::vector<CursorValue> values = cursor->watermarks.values();
  values.insert(values.end(), {value, cursor->base, frontier});
  const CursorOrder order = table.reader.rank(*table.shape.cursor, values);
  if (!order.below(cursor->watermarks.top, value)) cursor->watermarks.go_back_to(value, order);
  // The job may be reading those rows again already.
  if (order.below(frontier, value)) return {};
  cursor->writes_at_last_reread.reset();
  if (order.below(value, cursor->base)) {
    cursor->base = value;
    if (cursor->base_is != CursorProgress::Base::skips_ahead)
      cursor->base_is = CursorProgress::Base::exclusive;
  }
  const std::optional<CursorEdit> edit = cut_spans(table, cursor->spans, sweep, position);
  cursor->spans.frontier = position;
  if (edit) return *edit;
  cursor->spans.oldest = position;
  return sweep.forget_spans();
}

bool has_newest_taken_rows(const WatchedTable& table, const std::optional<CursorProgress>& cursor,
                           std::int64_t rows) {
  const SpanProgress spans = cursor ? cursor->spans : SpanProgress();
  SpanChain chain(table, spans, false);
  // Without a cursor, the spans' two ends are written alike.
  Position end = spans.frontier;
  for (bool at_end = !cursor; rows >= 0 && (at_end || end != spans.oldest); at_end = false) {
    const std::vector<Span> last = required(table.store.spans_upto(end, 1));
    const Span& span = last[0];
    const auto count = static_cast<int>(span.digest.count);
    const auto found =
        span.dense ? table.reader.count_rows(chain.layout().order[0], span.after, span.upto, count)
                   : std::ssize(still_in(chain, span, KnownRows(table.store.fingerprints_of(last)[0])));
    if (found < count) return false;
    rows -= count;
    end = span.after;
  }
  return true;
}

}  // namespace rowcall
