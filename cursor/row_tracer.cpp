#include "cursor/row_tracer.hpp"

#include <algorithm>
#include <limits>

#include "cursor/compare/chosen_page.hpp"

namespace rowcall {

RowTracer::RowTracer(const WatchedTable& table, const Progress& progress, const std::string& key)
    : table_(table), progress_(progress), key_(key), filter_(table.reader.filter_for({&key_, 1})) {}

// False if there is no such row.
bool RowTracer::passes(RowTest test) const {
  const auto reader = table_.reader.ranges({.order = table_.shape.key,
                                            .is_unique = table_.shape.key_is_unique,
                                            .is_silent = true,
                                            .filter = filter_.condition,
                                            .tests = {std::move(test)}});
  const Page page = reader->read({}, {}, {}, 1);
  return page.size() > 0 && page.passes(0, 0);
}

// Every value of the cursor is above an empty place, and NULL is above none.
bool RowTracer::is_above(const Position& place) const {
  return passes(row_test::Above{{*table_.shape.cursor}, place});
}

RowTrace::Age RowTracer::age_at(const StartRecord& start, const Observation& seen) const {
  using enum RowTrace::Age;
  const TableShape& shape = table_.shape;
  if (start.xmax == 0) return above_start;
  const Column* column = find_column(shape.columns, start.column);
  const bool is_past_start =
      column != nullptr && passes(row_test::Above{{*column}, Position::at(start.upto)});
  // An update may move an old row's cursor past the start, and only a job with a copy knows it again there.
  const bool follows_rows = table_.spec.follows_rows();
  if (is_past_start && (!follows_rows || names_of(shape.key) == std::vector{start.column}))
    return above_start;
  // An xmin means nothing in a table that was made anew, and has only 32 bits.
  const std::int64_t ids_since = seen.server.xmax - start.xmax;
  const bool has_xmin = shape.has_xmin && shape.oid == start.table_oid && ids_since >= 0 &&
                        ids_since < std::numeric_limits<std::int32_t>::max();
  if (has_xmin && !passes(row_test::WrittenBy{{start.xmax}})) return is_past_start ? above_start : old;
  if (column != nullptr && !follows_rows) return below_start;
  return has_xmin ? written : unknown;
}

RowTrace RowTracer::since_start(const Observation& seen) const {
  RowTrace trace;
  if (!filter_.positions.empty()) trace.key = Position::decode(filter_.positions[0]).values;
  const std::optional<StartRecord>& start = progress_.started;
  if (!start) return trace;
  trace.started = start->time;
  if (passes(row_test::Meets())) trace.age = age_at(*start, seen);
  return trace;
}

// Whether the next poll reads the row by its cursor, be that past the frontier or behind it.
bool RowTracer::is_reread() const {
  const CursorProgress& cursor = *progress_.cursor;
  const CursorValue lowest =
      cursor.watermarks.lowest(table_.reader.rank(*table_.shape.cursor, cursor.watermarks.values()));
  return is_above(cursor.start()) && (is_above(Position::at(cursor.spans.frontier.first_value())) ||
                                      is_above(Position::at(lowest, true)));
}

RowTrace::Stage RowTracer::stage_by_copy(const Observation& seen, std::vector<Change>& changes) const {
  using enum RowTrace::Stage;
  changes = ChosenPages(table_, true).with_keys({&key_, 1}).finds.changes;
  if (changes.empty()) return taken;
  if (!progress_.cursor) return awaits_poll;
  return is_reread() && !is_above(Position::at(seen.maximum.value)) ? awaits_poll : awaits_sweep;
}

// Only the server can order positions, so each step of the search is a statement.
std::optional<Span> RowTracer::span_of_row(const SpanProgress& spans, RangeReader& reader) const {
  const auto is_past = [&](const Span& span) { return reader.read({}, span.upto, {}, 1).size() == 0; };
  const std::optional<FoldedProgress>& folded = progress_.sweep.folded;
  Position next = folded ? folded->floor() : spans.oldest;
  if (reader.read(next, {}, {}, 1).size() == 0) return std::nullopt;
  // Without a cursor, the spans' two ends are written alike.
  for (bool at_start = !table_.shape.cursor; std::exchange(at_start, false) || next != spans.frontier;) {
    const std::vector<Span> page = required(table_.store.spans_after(next, ranges_per_page));
    if (!is_past(page.back())) return *std::partition_point(page.begin(), page.end(), is_past);
    next = page.back().upto;
  }
  return std::nullopt;
}

RowTrace::Stage RowTracer::stage_by_spans(const Observation& seen, std::vector<Change>& changes) const {
  using enum RowTrace::Stage;
  const std::optional<CursorProgress>& cursor = progress_.cursor;
  if (!passes(row_test::Meets())) return taken;
  if (cursor && !is_above({})) return null_cursor;
  SpanProgress spans = cursor ? cursor->spans : SpanProgress();
  SpanChain chain(table_, spans, false);
  Layout layout = chain.layout();
  layout.filter = filter_.condition;
  const auto reader = table_.reader.ranges(std::move(layout));
  const Page row = reader->read({}, {}, {}, 1);
  if (row.size() == 0) return taken;

  if (cursor && reader->read(spans.frontier, {}, {}, 1).size() > 0) {
    if (row.wanted(0)) changes.push_back(reader->change_for(row, 0));
    const bool is_ahead = is_clock(*table_.shape.cursor->kind) && is_above(Position::at(seen.maximum.value));
    return is_ahead ? in_future : awaits_poll;
  }
  const std::optional<Span> span = span_of_row(spans, *reader);
  if (!span) return unswept;
  if (span->dense) return taken;
  FoldedProgress folded = progress_.sweep.folded.value_or(FoldedProgress());
  if (KnownRows(FoldedSpans(table_, folded, chain, spans.oldest).taken_in(*span))
          .contains(row.fingerprint(0)))
    return taken;
  if (cursor && !is_reread() && !table_.spec.sweep_rows) return unswept;
  if (row.wanted(0)) changes.push_back(reader->change_for(row, 0));
  return !cursor || is_reread() ? awaits_poll : awaits_sweep;
}

void RowTracer::locate(const Observation& seen, RowTrace& trace) const {
  trace.stage = progress_.copy ? stage_by_copy(seen, trace.changes) : stage_by_spans(seen, trace.changes);
}

}  // namespace rowcall
