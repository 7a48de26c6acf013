#include "cursor/compare/span_sweep.hpp"

#include <fmt/core.h>

#include "core/log.hpp"

namespace rowcall {

CursorEdit SpanSweep::begin_keys(const WatchedTable& table, SpanSweepProgress& progress, bool has_old_rows) {
  progress = {has_old_rows ? Keys::listing : Keys::listed, types_of(table.shape.key)};
  // A row above the highest integer has come later, so it fires even if the listing takes long.
  if (has_old_rows && table.shape.has_integer_key())
    progress.old_keys_upto = Position::at(table.reader.highest(table.shape.key[0], {}, 0));
  CursorEdit edit{.forget_spans = true, .put_spans = {{{{}, progress.old_keys_upto}, {}}}};
  if (!progress.old_keys_upto.values.empty()) edit.put_spans.push_back({{progress.old_keys_upto}, {}});
  return edit;
}

Generator<Finds> SpanSweep::list_keys() {
  const SpanChain::Reached reached = [&](const Position& end, bool is_split) {
    progress_.resume = end;
    if (is_split || (end != progress_.old_keys_upto && !end.values.empty())) return;
    progress_.keys = Keys::listed;
    progress_.resume.reset();
  };
  while (progress_.keys == Keys::listing) {
    std::vector<Span> next = {spans_at_resume({})[0]};
    const auto rows = table_.old_rows != nullptr ? SpanChain::Rows::fire : SpanChain::Rows::are_old;
    for (auto pages = chain_.reread(next, rows, reached); auto finds = pages.next();) {
      if (finds->new_rows) progress_.last_listed_key = finds->new_rows->last.first_value();
      co_yield *finds;
    }
  }
}

// Gives a position with at least this many rows between it and the given one, or else the table's start.
Position SpanSweep::rows_before(Position bound, std::int64_t rows) const {
  constexpr std::int64_t rows_per_statement = 50'000;
  // Without ties, the position is just after the next row down, which lets an integer's spans be dense.
  const bool ties = !table_.shape.cursor_is_unique;
  for (; rows > 0 && !bound.values.empty(); rows -= rows_per_statement) {
    const std::int64_t skipped = std::min(rows, rows_per_statement) - static_cast<int>(ties);
    bound = Position::at(table_.reader.highest(*table_.shape.cursor, bound, skipped), ties);
  }
  return bound;
}

// Old rows that no poll would ever read must not keep the new ones from arriving. If one has a bad key, the
// job does without this baseline, and `status` shows where its sweeps end.
Finds SpanSweep::list_next_page(const Position& oldest) try {
  const Page page = chain_.read(progress_.baseline_next, oldest, SpanChain::Rows::are_old);
  const Position end = page.end(oldest);
  return chain_.append(page, std::exchange(progress_.baseline_next, end), end, SpanChain::Rows::are_old,
                       true);
} catch (const BadKey& error) {
  log::write(log::Level::warn, {},
             fmt::format("no sweep will look among the older rows, since {}", error.what()), error.hint());
  Finds undone;
  for (Position next = *progress_.baseline_from; next != progress_.baseline_next;) {
    for (const Span& span : chain_.spans_after(next))
      undone.edit.drop_spans.push_back(std::exchange(next, span.upto));
  }
  progress_.baseline_from.reset();
  progress_.baseline_is_blocked = true;
  return undone;
}

Generator<Finds> SpanSweep::extend_baseline(Position& oldest, bool may_list) {
  const TableSpec& spec = table_.spec;
  std::optional<FoldedProgress>& folded = progress_.folded;
  const bool folds = spec.folds_older_rows && spec.sweep_rows && !spec.keeps_copy;
  if (folded && !folds) {
    progress_.start_over();
    FoldedSpans spans(table_, *folded, chain_, oldest);
    co_yield spans.dissolve(spec.keeps_copy ? INT64_MAX : spec.sweep_rows.value_or(0));
    folded.reset();
  }
  if (!may_list) co_return;
  if (!folded) co_yield list_newest_rows(oldest);
  if (!folded && folds && !oldest.values.empty() && !progress_.baseline_is_blocked)
    folded = FoldedSpans::with_gap(table_, oldest, UnsweptSince::now(table_));
  // The sweeps list the rest, so that the start of a job does not wait for a large table.
  while (folded && folded->gap && !folded->gap_is_blocked && folded->rows_listed < *spec.sweep_rows &&
         !folded->waits(table_.reader.now())) {
    Finds listed = FoldedSpans(table_, *folded, chain_, oldest).list_gap();
    listed.then = Finds::Then::may_stop;
    co_yield listed;
    if (!folded->gap) folded->record.ended = table_.reader.now();
  }
}

CursorEdit SpanSweep::fold(const std::vector<Span>& spans, Position& oldest) {
  if (!progress_.folded) {
    const SweepRecord& record = progress_.record;
    progress_.folded = {.lowest = oldest,
                        .record = {record.last, record.ended, {}, 0, record.content_compared}};
  }
  if (std::ranges::count(spans, progress_.resume, &Span::after) > 0) progress_.resume = spans.back().upto;
  CursorEdit edit = FoldedSpans(table_, *progress_.folded, chain_, oldest).fold(spans);
  oldest = spans.back().upto;
  return edit;
}

Generator<Finds> SpanSweep::list_newest_rows(Position& oldest) {
  if (!progress_.baseline_from) {
    const std::optional<std::int64_t>& wanted = table_.spec.sweep_rows;
    if (!wanted || oldest.values.empty() || progress_.baseline_is_blocked) co_return;
    const std::int64_t missing = *wanted - table_.store.rows_in_spans();
    if (missing <= 0) co_return;
    progress_.baseline_from = progress_.baseline_next =
        *wanted == INT64_MAX ? Position() : rows_before(oldest, missing);
  }
  while (progress_.baseline_from) {
    Finds listed = progress_.baseline_next == oldest ? Finds() : list_next_page(oldest);
    if (progress_.baseline_from && progress_.baseline_next == oldest) {
      oldest = *std::exchange(progress_.baseline_from, std::nullopt);
      progress_.baseline_next = {};
    }
    if (progress_.baseline_from) listed.then = Finds::Then::may_stop;
    co_yield listed;
  }
}

// The span at which the sweep was to go on may have been dropped as too old.
std::vector<Span> SpanSweep::spans_at_resume(const Position& oldest) const {
  const std::vector<Span> spans =
      table_.store.spans_after(progress_.resume.value_or(oldest), ranges_per_page);
  return spans.empty() ? chain_.spans_after(oldest) : spans;
}

// Gives the spans of one slice, and the edit that splits or joins the stored ones into them.
std::pair<std::vector<Span>, CursorEdit> SpanSweep::next_slice(const SpanProgress& spans) const {
  const std::vector<Span> stored = spans_at_resume(spans.oldest);
  if (Span first = stored[0]; first.dense && first.digest.count > chain_.most_dense_rows()) {
    Span rest = first;
    first.digest.count = chain_.most_dense_rows();
    rest.digest.count -= first.digest.count;
    first.upto = rest.after =
        Position::at(std::to_string(std::stoll(first.after.values[0]) + first.digest.count));
    return {{first}, {.put_spans = {{first, {}}, {rest, {}}}}};
  }

  const std::int64_t page = table_.reader.rows_per_page();
  // Every poll may reread the newest span, so that one stays small.
  const auto fits = [&](const Span& span, const Span& next) {
    return next.dense == span.dense && !(table_.shape.cursor && next.upto == spans.frontier) &&
           span.digest.count + next.digest.count <= (span.dense ? chain_.most_dense_rows() : page);
  };
  std::vector<Span> slice;
  CursorEdit edit;
  std::int64_t cost = 0;
  for (const auto& [span, parts] : join_small(stored, fits)) {
    // To count a row, or read its version, takes about a fifth of the time that hashing it does.
    cost +=
        span.digest.count / (span.dense || chain_.usable(progress_.record.horizon) != 0 ? 5 : 1) + page / 20;
    if (!slice.empty() && cost > 2 * page) break;
    slice.push_back(span);
    if (parts.size() == 1) continue;
    Fingerprints& taken = edit.put_spans.emplace_back(span, Fingerprints()).second;
    for (const Fingerprints& part : table_.store.fingerprints_of(parts))
      taken.insert(taken.end(), part.begin(), part.end());
    for (const Span& part : parts) edit.drop_spans.push_back(part.after);
  }
  return {std::move(slice), std::move(edit)};
}

// A sweep that cannot pause holds up its poll, and so takes fewer of the folded rows.
void SpanSweep::begin(SpanProgress& spans, bool may_pause) {
  const SweepStart start = SweepStart::now(table_);
  progress_.resume = spans.oldest;
  progress_.record.begin(start);
  std::optional<FoldedProgress>& folded = progress_.folded;
  if (!folded) return;
  if (!folded->resume) FoldedSpans(table_, *folded, chain_, spans.oldest).begin_pass(start);
  folded->rows_left = (may_pause ? 4 : 2) * std::max(*table_.spec.sweep_rows, chain_.most_dense_rows());
}

Generator<Finds> SpanSweep::compare_next_spans(const SpanProgress& spans) {
  if (!table_.shape.cursor || (*progress_.resume != spans.frontier && spans.oldest != spans.frontier)) {
    auto [slice, edit] = next_slice(spans);
    Finds reshaped{.edit = std::move(edit)};
    if (!reshaped.edit.is_empty()) co_yield reshaped;
    bool is_split = false;
    const SpanChain::Reached reached = [&](const Position& end, bool goes_on) {
      progress_.resume = end;
      is_split = goes_on;
    };
    const std::int64_t horizon = chain_.usable(progress_.record.horizon);
    for (auto pages = chain_.reread(slice, SpanChain::Rows::fire, reached, horizon);
         auto finds = pages.next();) {
      co_yield *finds;
      if (is_split) co_return;
    }
    progress_.resume = slice.back().upto;
    if (*progress_.resume != spans.frontier) co_return;
  }
  progress_.resume.reset();
  progress_.record.end(table_.reader.now());
}

Generator<Finds> SpanSweep::run(SpanProgress& spans, MustPause must_pause) {
  if (!progress_.is_under_way()) begin(spans, must_pause != nullptr);
  while (true) {
    if (progress_.resume) {
      co_yield compare_next_spans(spans);
    } else {
      FoldedSpans folded(table_, *progress_.folded, chain_, spans.oldest);
      co_yield folded.sweep_step();
    }
    if (!progress_.is_under_way() || (must_pause && must_pause())) co_return;
    // To save each step would make the polls of an idle table write.
    co_yield offer_stop(false);
  }
}

}  // namespace rowcall
