#include "cursor/mode.hpp"

namespace rowcall {
namespace {

using Keys = SpanSweepProgress::Keys;
using Stage = CopyProgress::Stage;

SpanProgress spans_of(const Progress& progress) {
  return progress.cursor ? progress.cursor->spans : SpanProgress();
}

// Only the spans know which rows have fired, so their rows enter the copy first, and those that are in no
// span fire now. Any other row that the first sweep finds from `spans_from` on has been committed since.
Generator<Finds> copy_rows_of_spans(const WatchedTable& table, CopyProgress& copy, SpanProgress spans) {
  const std::vector<Column> order = span_order(table.shape, false);
  if (table.shape.cursor && copy.next_span == spans.frontier) copy.stage = Stage::building;
  while (copy.stage == Stage::from_spans) {
    co_yield offer_stop();
    const std::vector<Span> next = required(table.store.spans_after(copy.next_span, 1));
    const Span& span = next[0];
    // A dense span has no room for a late row, and the first ones may cover most of the table.
    const bool is_skipped = table.shape.cursor && span.dense && span.after == copy.spans_from;
    if (is_skipped) copy.spans_from = span.upto;
    Finds finds;
    Position end = span.upto;
    if (!is_skipped) {
      RowTest is_new = row_test::Never();
      if (!span.dense) is_new = row_test::NotAmong{order, table.store.fingerprints_of(next)[0]};
      const CopyRules rules = CopyRules::first_copy(table, std::move(is_new), copy.start, true);
      const auto reader = table.reader.ranges(rules.layout(table, cursor_then_key(table.shape)));
      const Page page = reader->read(copy.resume.value_or(span.after), span.upto, {}, std::nullopt);
      Compared compared = compare_with_copy(table, *reader, page, {}, rules, no_bucket);
      finds = std::move(compared.finds);
      end = compared.rows < page.size() ? page.position(compared.rows - 1) : page.end(span.upto);
    }
    copy.resume = end;
    if (end == span.upto) {
      copy.resume.reset();
      copy.next_span = end;
      if (end == spans.frontier) copy.stage = Stage::building;
    }
    co_yield finds;
  }
}

Generator<Finds> gain_copy(const WatchedTable& table, Progress& progress, const CursorOrder& order) {
  std::optional<CursorProgress>& cursor = progress.cursor;
  if (!progress.copy) {
    co_yield list_old_rows(table, progress, order);
    const Position oldest = spans_of(progress).oldest;
    progress.copy = {.stage = Stage::from_spans,
                     .start = CopyStart::now(table, cursor ? cursor->watermarks.top : std::nullopt),
                     .spans_from = Position::at(oldest.first_value(), oldest.before),
                     .next_span = oldest};
    Finds begun{.is_durable = true};
    co_yield begun;
  }
  if (progress.copy->stage == Stage::from_spans) {
    SpanProgress spans = spans_of(progress);
    co_yield copy_rows_of_spans(table, *progress.copy, spans);
  }
  for (auto sweep = sweep_copy(table, *progress.copy); std::optional<Finds> finds = sweep.next();) {
    // The spans go in the very commit that ends the first sweep. The cursor keeps its floors, since some
    // inserts may be still to commit.
    if (progress.copy->stage == Stage::built) {
      finds->edit = cursor ? CursorScan(table, *cursor, progress.sweep, order, true).forget_all_spans()
                           : (progress.sweep = {}).forget_spans();
    }
    co_yield *finds;
  }
}

Generator<Finds> lose_copy(const WatchedTable& table, Progress& progress, const CursorOrder& order) {
  std::optional<CursorProgress>& cursor = progress.cursor;
  CopyProgress& copy = *progress.copy;
  Finds last;
  if (progress.copy_follows_spans()) {
    // They are all still there.
  } else if (!cursor) {
    // The keys are listed in silence, and then the copy has its last say.
    if (progress.sweep.keys == Keys::none) {
      Finds begun{.edit = SpanSweep::begin_keys(table, progress.sweep, true)};
      co_yield begun;
    }
    co_yield list_old_rows(table, progress, order);
    co_yield sweep_copy(table, copy);
  } else if (copy.stage != Stage::built && copy.fires_above) {
    // The cursor takes over the inserts that an unfinished first sweep had yet to fire.
    cursor->base = *copy.fires_above;
    cursor->base_is = CursorProgress::Base::exclusive;
    cursor->read_again_after(cursor->start());
    last.edit = progress.sweep.forget_spans();
  }
  progress.copy.reset();
  last.edit.forget_copy = true;
  co_yield last;
}

// The job had begun to lose its copy, or an older release to gain one. The keys have their last say.
Generator<Finds> lose_keys(const WatchedTable& table, Progress& progress) {
  const SpanProgress all;
  if (progress.copy->stage != Stage::built) co_yield sweep_copy(table, *progress.copy);
  if (progress.sweep.keys == Keys::listed) {
    SpanChain chain(table, all, false);
    SpanSweep sweep(table, progress.sweep, chain);
    progress.sweep.resume.reset();
    co_yield sweep.run_to_end(all, {});
  }
  Finds last{.edit = (progress.sweep = {}).forget_spans()};
  co_yield last;
}

}  // namespace

Mode mode_for(const WatchedTable& table) {
  if (table.shape.cursor) return table.spec.keeps_copy ? Mode::cursor_and_copy : Mode::cursor;
  return table.spec.keeps_copy ? Mode::copy : Mode::keys;
}

bool is_in_mode(const Progress& progress, Mode mode) {
  if (mode == Mode::keys || mode == Mode::cursor) return !progress.copy;
  return progress.goes_by_copy() && progress.sweep.keys == Keys::none;
}

Generator<Finds> list_old_rows(const WatchedTable& table, Progress& progress, const CursorOrder& order) {
  if (progress.cursor) {
    CursorScan scan(table, *progress.cursor, progress.sweep, order, false);
    co_yield scan.prepare();
  } else {
    SpanChain chain(table, {}, false);
    SpanSweep sweep(table, progress.sweep, chain);
    co_yield sweep.list_keys();
  }
}

Generator<Finds> change_mode(const WatchedTable& table, Progress& progress, const CursorOrder& order) {
  if (!table.spec.keeps_copy) return lose_copy(table, progress, order);
  return progress.goes_by_copy() ? lose_keys(table, progress) : gain_copy(table, progress, order);
}

}  // namespace rowcall
