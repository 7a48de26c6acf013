#include "cursor/mode.hpp"

namespace rowcall {
namespace {

using Retirement = CopyProgress::Retirement;
using Stage = CopyProgress::Stage;

SpanProgress spans_of(const Progress& progress) {
  return progress.cursor ? progress.cursor->spans : SpanProgress();
}

// The cursor keeps its floors, since some inserts may be still to commit.
CursorEdit forget_spans_for_copy(const WatchedTable& table, Progress& progress, const CursorOrder& order) {
  return progress.cursor ? CursorScan(table, *progress.cursor, progress.sweep, order, true).forget_all_spans()
                         : (progress.sweep = {}).forget_spans();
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
    progress.copy =
        CopyProgress{.stage = Stage::from_spans,
                     .start = CopyStart::now(table, cursor ? cursor->watermarks.top : std::nullopt),
                     .spans_from = oldest,
                     .next_span = oldest};
    Finds begun{.is_durable = true};
    co_yield begun;
  }
  if (progress.copy->stage == Stage::from_spans) {
    SpanProgress spans = spans_of(progress);
    co_yield copy_rows_of_spans(table, *progress.copy, spans);
  }
  for (auto sweep = sweep_copy(table, *progress.copy); std::optional<Finds> finds = sweep.next();) {
    // The spans go in the very commit that ends the first sweep.
    if (progress.copy->stage == Stage::built) {
      finds->edit = forget_spans_for_copy(table, progress, order);
    }
    co_yield *finds;
  }
}

// The spans take in every row that is there, in silence. One whole sweep then fires those of them that the
// copy lacks.
Generator<Finds> lose_copy(const WatchedTable& table, Progress& progress, const CursorOrder& order) {
  std::optional<CursorProgress>& cursor = progress.cursor;
  CopyProgress& copy = *progress.copy;
  if (copy.retirement <= Retirement::due) {
    copy.retirement = Retirement::listing;
    Finds begun{.edit = cursor ? CursorScan(table, *cursor, progress.sweep, order, false).forget_all_spans()
                               : SpanSweep::begin_keys(table, progress.sweep, true)};
    co_yield begun;
  }
  if (copy.retirement == Retirement::listing) {
    co_yield list_old_rows(table, progress, order);
    if (cursor) {
      CursorScan scan(table, *cursor, progress.sweep, order, false);
      co_yield scan.read_to_top(SpanChain::Rows::are_old);
      progress.server.add_witness({cursor->spans.frontier});
    }
    copy.retirement = Retirement::last_sweep;
    copy.resume.reset();
  }
  const std::vector<Column> listed_order = span_order(table.shape, false);
  OldRows listed(table, {});
  listed.add({names_of(listed_order), types_of(listed_order), {}, spans_of(progress).oldest},
             spans_of(progress).frontier);
  WatchedTable swept = table;
  swept.old_rows = &listed;
  for (auto sweep = sweep_copy(swept, copy); std::optional<Finds> finds = sweep.next();) {
    finds->edit.forget_copy = copy.retirement == Retirement::none;
    if (finds->edit.forget_copy) progress.copy.reset();
    co_yield *finds;
  }
}

}  // namespace

Mode mode_for(const WatchedTable& table) {
  if (table.shape.cursor) return table.spec.keeps_copy ? Mode::cursor_and_copy : Mode::cursor;
  return table.spec.keeps_copy ? Mode::copy : Mode::keys;
}

bool is_in_mode(const Progress& progress, Mode mode) {
  if (mode == Mode::keys || mode == Mode::cursor) return !progress.copy;
  return progress.goes_by_copy() && progress.copy->retirement == Retirement::none;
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
  if (progress.goes_by_copy() && table.spec.keeps_copy) {
    // The copy is wanted again before it has gone, and still says which rows have fired.
    progress.copy->retirement = Retirement::none;
    progress.copy->start_over();
    Finds kept{.edit = forget_spans_for_copy(table, progress, order)};
    co_yield kept;
    co_yield sweep_copy(table, *progress.copy);
    co_return;
  }
  if (progress.goes_by_copy()) co_yield lose_copy(table, progress, order);
  if (table.spec.keeps_copy) {
    co_yield gain_copy(table, progress, order);
  } else if (progress.copy) {
    // The job had only begun to gain it, and still has all its spans.
    progress.copy.reset();
    Finds dropped{.edit = {.forget_copy = true}};
    co_yield dropped;
  }
}

}  // namespace rowcall
