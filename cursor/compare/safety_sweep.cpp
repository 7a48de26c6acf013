#include "cursor/compare/safety_sweep.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::int64_t rows_per_step = 4000;
constexpr std::int64_t rows_skipped_per_statement = 50'000;

// Counting a row takes about a fifth of the time that hashing it does.
std::int64_t cost_of(const Span& span) {
  return span.digest.count / (span.dense ? 5 : 1) + 100;
}

}  // namespace

// Gives a position with at least this many rows between it and the given one, or else the table's start.
Position SafetySweep::rows_before(const Position& position, std::int64_t rows) const {
  const Column& cursor = *poll_.shape.cursor;
  // Without ties, the position is just after the next row down, which lets an integer's spans be dense.
  const bool ties = !poll_.shape.cursor_is_unique;
  Position bound = position;
  for (; rows > 0 && !bound.values.empty(); rows -= rows_skipped_per_statement) {
    const std::int64_t skipped = std::min(rows, rows_skipped_per_statement) - static_cast<int>(ties);
    const auto found = pg::read(
        poll_.connection,
        pg::Sql("SELECT ") << cursor.name << " FROM " << poll_.spec.name << " WHERE "
                           << compare_sql(cursor, bound.before ? pg::Literal("<") : pg::Literal("<="),
                                          bound.values[0])
                           << " ORDER BY 1 DESC LIMIT 1 OFFSET " << pg::number(skipped),
        access_for(poll_.spec));
    bound = Position::at(found.empty() ? std::nullopt : found.maybe(0, 0), ties);
  }
  return bound;
}

// Old rows that no poll would ever read must not keep the new ones from arriving. If one has a bad key, the
// job does without this baseline, and `status` shows where its sweeps end.
bool SafetySweep::list_next_page() try {
  const Position& oldest = poll_.progress.cursor->oldest;
  const Page page = chain_.silent_reader().read(progress_.baseline_next, oldest, {}, std::nullopt);
  const Position end = page.more() ? page.position(page.size() - 1) : oldest;
  chain_.append(page, progress_.baseline_next, end);
  progress_.baseline_next = end;
  poll_.batch.rows_listed = page.size();
  return true;
} catch (const BadKey& error) {
  log::write(log::Level::warn, {},
             fmt::format("no sweep will look among the older rows, since {}", error.what()), error.hint());
  for (Position next = *progress_.baseline_from; next != progress_.baseline_next;) {
    for (const Span& span : chain_.spans_after(next))
      poll_.edit.drop_spans.push_back(std::exchange(next, span.upto));
  }
  progress_.baseline_from.reset();
  progress_.baseline_is_blocked = true;
  return false;
}

Generator<Batch> SafetySweep::extend_baseline() {
  CursorProgress& cursor = *poll_.progress.cursor;
  if (!progress_.baseline_from) {
    const bool is_at_limit = cursor.oldest.values.empty() || progress_.baseline_is_blocked ||
                             (cursor.base_skips_ahead && cursor.oldest == Position::at(cursor.base));
    if (!poll_.spec.sweep_rows || poll_.progress.copy || is_at_limit) co_return;
    const std::int64_t missing = *poll_.spec.sweep_rows - poll_.store.rows_in_spans();
    if (missing <= 0) co_return;
    progress_.baseline_from = progress_.baseline_next =
        *poll_.spec.sweep_rows == INT64_MAX ? Position() : rows_before(cursor.oldest, missing);
  }
  while (progress_.baseline_next != cursor.oldest) {
    co_yield poll_.offer_stop();
    if (list_next_page()) continue;
    co_yield poll_.commit();
    co_return;
  }
  cursor.oldest = *std::exchange(progress_.baseline_from, std::nullopt);
  progress_.baseline_next = {};
  co_yield poll_.commit();
}

// Gives the spans of one step. Deletes leave small spans, each of which costs a statement, so it joins them.
std::vector<Span> SafetySweep::next_spans() {
  std::vector<Span> stored = poll_.store.spans_after(*progress_.resume, SpanChain::spans_per_page);
  // The span at which the sweep was to go on may have been dropped as too old.
  if (stored.empty())
    stored = chain_.spans_after(poll_.progress.cursor ? poll_.progress.cursor->oldest : Position());
  if (Span& first = stored[0]; first.dense && first.digest.count > SpanChain::most_dense_rows) {
    Span rest = first;
    rest.digest.count -= SpanChain::most_dense_rows;
    first.digest.count = SpanChain::most_dense_rows;
    first.upto = rest.after =
        Position::at(std::to_string(std::stoll(first.after.values[0]) + first.digest.count));
    poll_.edit.put_spans = {{first, {}}, {rest, {}}};
    return {first};
  }

  std::vector<Span> spans;
  std::int64_t cost = 0;
  for (auto first = stored.begin();
       first != stored.end() && (spans.empty() || cost + cost_of(*first) <= rows_per_step);) {
    Span span = *first;
    const std::int64_t most = span.dense ? SpanChain::most_dense_rows : std::int64_t{PageSize::most_rows};
    // Every poll may reread the newest span, so that one stays small.
    const auto can_join = [&](const Span& next) {
      return next.dense == span.dense && span.digest.count + next.digest.count <= most &&
             !(poll_.progress.cursor && next.upto == poll_.progress.cursor->frontier);
    };
    auto end = first + 1;
    for (; end != stored.end() && can_join(*end); ++end) {
      span.upto = end->upto;
      span.digest = {span.digest.count + end->digest.count, span.digest.sum + end->digest.sum};
    }
    if (end - first > 1) {
      Fingerprints taken;
      for (const Fingerprints& part : poll_.store.fingerprints_of(std::span<const Span>(first, end)))
        taken.insert(taken.end(), part.begin(), part.end());
      for (; first != end; ++first) poll_.edit.drop_spans.push_back(first->after);
      poll_.edit.put_spans.emplace_back(span, std::move(taken));
    }
    cost += cost_of(spans.emplace_back(std::move(span)));
    first = end;
  }
  return spans;
}

// A dense span can only have lost rows, but a new row may later take the place of one.
std::vector<Span> SafetySweep::differing(const std::vector<Span>& spans) {
  std::vector<Span> sparse = spans;
  std::erase_if(sparse, [](const Span& span) { return span.dense; });
  sparse = chain_.reader().differing(std::move(sparse));
  std::vector<Span> found;
  for (const Span& span : spans) {
    bool differs = std::ranges::count(sparse, span.after, &Span::after) > 0;
    if (span.dense) {
      const Column column = span_order(poll_)[0];
      const pg::Sql count = pg::Sql("SELECT count(*) FROM ")
                            << poll_.spec.name << " WHERE " << compare_sql(column, ">", span.after.values[0])
                            << " AND " << compare_sql(column, "<=", span.upto.values[0]);
      differs = pg::read(poll_.connection, count, access_for(poll_.spec)).integer(0, 0) != span.digest.count;
    }
    if (differs) found.push_back(span);
  }
  return found;
}

Generator<Batch> SafetySweep::step() {
  const std::optional<CursorProgress>& cursor = poll_.progress.cursor;
  const Position end = cursor ? cursor->frontier : Position();
  if (!progress_.resume) {
    progress_.resume = cursor ? cursor->oldest : Position();
    if (cursor) progress_.snapshot = poll_.snapshot;
  }
  if (!cursor || (*progress_.resume != end && cursor->oldest != end)) {
    const std::vector<Span> spans = next_spans();
    if (!poll_.edit.is_empty()) co_yield poll_.commit();
    const std::vector<Span> changed = differing(spans);
    for (const Span& span : changed) {
      progress_.resume = span.after;
      co_yield poll_.offer_stop();
      const std::optional<Span> rest = chain_.reread_page(span, progress_.listing_keys);
      if (rest) progress_.resume = rest->after;
      co_yield poll_.commit();
      if (rest) co_return;
    }
    progress_.resume = spans.back().upto;
    if (*progress_.resume != end) co_return;
  }
  progress_.resume.reset();
  progress_.listing_keys = false;
  if (cursor) progress_.swept = now();
}

Generator<Batch> SafetySweep::finish() {
  do {
    co_yield step();
    // This gives the caller its chance to stop, and saves nothing.
    Batch pause{.may_stop = true};
    if (progress_.resume) co_yield pause;
  } while (progress_.resume);
}

}  // namespace rowcall
