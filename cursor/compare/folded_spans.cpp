#include "cursor/compare/folded_spans.hpp"

#include <fmt/core.h>

#include "core/log.hpp"
#include "cursor/compare/untold_rows.hpp"

namespace rowcall {
namespace {

// Integer keys mostly rise, so a row with a higher one than any before is new, whatever its cursor says.
CursorValue highest_serial_key(const WatchedTable& table) {
  const TableShape& shape = table.shape;
  if (!shape.has_integer_key() || !shape.key_is_unique || shape.key[0].name == shape.cursor->name)
    return std::nullopt;
  return table.reader.highest(shape.key[0], {}, 0);
}

}  // namespace

UnsweptSince UnsweptSince::now(const WatchedTable& table) {
  // Counts that are read first can only show more writes since, and a key that is read last fewer.
  const std::optional<CountedWrites> counted = table.reader.writes().counted;
  return {SweepStart::now(table), highest_serial_key(table), counted};
}

RowTest UnsweptSince::written(const TableShape& shape) const {
  if (!shape.has_xmin || start.writers.xmax == 0) return row_test::Meets();
  return row_test::WrittenBy{.transactions = start.writers, .or_attached = shape.has_children};
}

RowTest UnsweptSince::has_higher_key(const TableShape& shape) const {
  if (!highest_key || !shape.has_integer_key()) return row_test::Never();
  return row_test::Above{shape.key, Position::at(highest_key)};
}

std::int64_t UnsweptSince::first_writer(const TableShape& shape) const {
  return shape.has_xmin && !shape.has_children && start.writers.xmax != 0 ? start.lowest_writer() : 0;
}

bool FoldedProgress::waits(Time now) const {
  // A session reports its writes within 10 s.
  return awaits_count && !has_passed(std::chrono::seconds(12), counted_until.time, now);
}

UnsweptSince FoldedProgress::unswept_since() const {
  return {gap ? gap_since.start : record.last, highest_folded_key};
}

FoldedProgress FoldedSpans::with_gap(const WatchedTable& table, const Position& oldest, UnsweptSince since) {
  const CursorValue highest_key = since.highest_key;
  return {.gap = Position(),
          .gap_end = oldest,
          .gap_since = std::move(since),
          .record = {.last = SweepStart::now(table), .content_compared = table.reader.now()},
          .highest_key = highest_key,
          .highest_folded_key = highest_key};
}

FoldedSpans::Listing FoldedSpans::list(const Position& after, const Position& upto, std::int64_t enough_rows,
                                       const UnsweptSince& since) {
  enum { was_written, has_higher_key, is_uncounted };
  const TableShape& shape = table_.shape;
  Layout layout = chain_.layout();
  layout.is_silent = true;
  layout.tests = {since.written(shape), since.has_higher_key(shape),
                  UnsweptSince{progress_.counted_until}.written(shape)};

  Listing listing;
  Fingerprints uncounted;
  const auto reader = table_.reader.ranges(std::move(layout));
  for (Position next = after; next != upto && std::ssize(listing.rows) < enough_rows;) {
    const Page page = reader->read(next, upto, {}, std::nullopt);
    for (int row = 0; row < page.size(); ++row) {
      listing.rows.push_back(
          {page.fingerprint(row), page.passes(row, was_written), page.passes(row, has_higher_key)});
      if (!listing.rows.back().was_written) continue;
      if (page.passes(row, is_uncounted)) uncounted.push_back(page.fingerprint(row));
      listing.highest_written = page.position_value(row, 0);
      if (!listing.lowest_written) listing.lowest_written = listing.highest_written;
    }
    listing.page_ends.emplace_back(next = page.end(upto), listing.rows.size());
  }
  listing.uncounted = KnownRows(std::move(uncounted));
  // Without an xmin, only a database in which nothing was committed shows that no row was written.
  if (!shape.has_xmin && !since.start.snapshot.empty() &&
      since.start.snapshot == SweepStart::now(table_).snapshot) {
    for (ListedRow& row : listing.rows) row.was_written = false;
  }
  return listing;
}

void FoldedSpans::note_untold(const Listing& listing, std::int64_t rows, const UnsweptSince& since) {
  if (rows == 0 || table_.untold == nullptr) return;
  table_.untold->add(table_, rows, listing.lowest_written, listing.highest_written,
                     since.first_writer(table_.shape));
}

// A row's version does not show whether an insert or an update has made it. The statistics do, if the table
// has had only one of the two. Gives nothing if they have to be waited for.
std::optional<KnownRows> FoldedSpans::new_rows_in_gap(const Listing& listing) {
  const UnsweptSince& since = progress_.gap_since;
  const bool has_waited = std::exchange(progress_.awaits_count, false);
  Fingerprints new_rows;
  Fingerprints written;
  for (const ListedRow& row : listing.rows) {
    if (row.has_higher_key || row.was_written)
      (row.has_higher_key ? new_rows : written).push_back(row.fingerprint);
  }
  if (written.empty() || table_.untold == nullptr) return KnownRows(std::move(new_rows));

  const std::optional<CountedWrites> counted = table_.reader.writes().counted;
  const SweepStart now = SweepStart::now(table_);
  // A rewrite gives every row a new xmin too, but shows in the storage.
  const bool are_counted =
      counted && since.counted && !now.storage.empty() && now.storage == since.start.storage;
  const bool are_updates = are_counted && counted->inserts == since.counted->inserts;
  const bool are_inserts = are_counted && counted->updates == since.counted->updates;
  std::int64_t untold = std::ssize(written);
  if (are_updates || are_inserts) {
    std::erase_if(written, [&](Fingerprint each) { return listing.uncounted.contains(each); });
    untold -= std::ssize(written);
    if (untold > 0 && !has_waited && table_.untold->count == 0) {
      progress_.counted_until = now;
      progress_.awaits_count = true;
      return std::nullopt;
    }
    if (are_updates && are_inserts) untold += std::ssize(written);
    if (!are_updates) new_rows.insert(new_rows.end(), written.begin(), written.end());
  }
  note_untold(listing, untold, since);
  return KnownRows(std::move(new_rows));
}

// Gives one folded span if no row is new, and otherwise a span for each page, which lists all but the new
// rows.
CursorEdit FoldedSpans::spans_of(const Position& after, const Listing& listing, const KnownRows& new_rows,
                                 bool may_fold) {
  CursorEdit edit;
  const bool folds = may_fold && new_rows.all().empty();
  Position start = after;
  Fingerprints taken;
  for (std::size_t row = 0; const auto& [end, rows] : listing.page_ends) {
    for (; row < rows; ++row) {
      if (!new_rows.contains(listing.rows[row].fingerprint)) taken.push_back(listing.rows[row].fingerprint);
    }
    if (folds && end != listing.page_ends.back().first) continue;
    Span span = chain_.span_of(std::ssize(taken), std::exchange(start, end), end);
    span.is_folded = folds;
    if (span.dense) taken.clear();
    if (folds && !span.dense) {
      span.digest = Digest::of(taken);
      taken = SetSketch::of(taken).cells();
    }
    edit.put_spans.emplace_back(std::move(span), std::exchange(taken, {}));
  }
  return edit;
}

// Old rows that no poll would ever read must not keep the new ones from arriving.
Finds FoldedSpans::list_gap() try {
  const Listing listing =
      list(*progress_.gap, progress_.gap_end, chain_.most_dense_rows(), progress_.gap_since);
  const std::optional<KnownRows> new_rows = new_rows_in_gap(listing);
  if (!new_rows) return {};
  Finds listed{.edit = spans_of(*progress_.gap, listing, *new_rows, true),
               .rows_listed = std::ssize(listing.rows)};
  progress_.rows_listed += listed.rows_listed;
  progress_.gap = listing.page_ends.back().first;
  if (progress_.gap == progress_.gap_end) {
    progress_.gap.reset();
    progress_.gap_end = {};
    progress_.gap_since = {};
    progress_.counted_until = {};
  }
  return listed;
} catch (const BadKey& error) {
  log::write(log::Level::warn, {},
             fmt::format("no sweep will look among the older rows, since {}", error.what()), error.hint());
  progress_.gap_is_blocked = true;
  return {};
}

CursorEdit FoldedSpans::fold(const std::vector<Span>& spans) {
  const std::int64_t most_rows = chain_.most_dense_rows();
  // A long run of integers needs no sketch, but a short one would keep its neighbours from joining.
  const auto can_join = [&](const Span& span) { return !span.dense || span.digest.count < most_rows / 4; };
  std::vector<Span> all = spans;
  if (spans[0].after != progress_.lowest && spans[0].after != progress_.floor() &&
      spans[0].digest.count < most_rows) {
    const Span before = required(table_.store.spans_upto(spans[0].after, 1))[0];
    if (before.is_folded) all.insert(all.begin(), before);
  }
  const auto fits = [&](const Span& span, const Span& next) {
    return (span.dense && next.dense && span.digest.count + next.digest.count <= most_rows) ||
           (can_join(span) && can_join(next) && span.digest.count + next.digest.count <= most_rows);
  };
  CursorEdit edit;
  for (auto [span, parts] : join_small(all, fits)) {
    if (parts.size() == 1 && span.is_folded) continue;
    span.is_folded = true;
    span.dense = std::ranges::all_of(parts, &Span::dense);
    SetSketch sketch;
    std::vector<Fingerprints> lists =
        span.dense ? std::vector<Fingerprints>() : table_.store.fingerprints_of(parts);
    for (std::size_t at = 0; at < lists.size(); ++at) {
      if (parts[at].dense) {
        for (const ListedRow& row : list(parts[at].after, parts[at].upto, INT64_MAX).rows)
          lists[at].push_back(row.fingerprint);
        const Digest listed = Digest::of(lists[at]);
        span.digest = {span.digest.count - parts[at].digest.count + listed.count,
                       span.digest.sum + listed.sum};
      }
      sketch.add(parts[at].is_folded && !parts[at].dense ? SetSketch::from_cells(lists[at])
                                                         : SetSketch::of(lists[at]));
    }
    for (const Span& part : parts.subspan(1)) edit.drop_spans.push_back(part.after);
    edit.put_spans.emplace_back(span, span.dense ? Fingerprints() : sketch.cells());
  }
  if (!edit.is_empty()) progress_.highest_folded_key = highest_serial_key(table_);
  // The pass may have stopped at a bound that is now inside a span.
  for (const auto& [span, cells] : edit.put_spans) {
    const auto first = std::ranges::find(all, span.after, &Span::after);
    for (auto part = first; part != all.end() && part->upto != span.upto; ++part) {
      if (progress_.resume == part->upto) progress_.resume = span.after;
    }
  }
  return edit;
}

std::pair<FoldedSpans::Listing, KnownRows> FoldedSpans::list_with_new_rows(const Span& span) {
  const UnsweptSince since{progress_.record.last, progress_.highest_key};
  Listing listing = list(span.after, span.upto, INT64_MAX, since);
  // With no key, an edit looks like one row gone and another come.
  if (span.dense || (!chain_.layout().hashed.empty() && std::ssize(listing.rows) <= span.digest.count))
    return {std::move(listing), KnownRows()};
  const SetSketch sketch = SetSketch::from_cells(table_.store.fingerprints_of(std::span(&span, 1))[0]);
  std::optional<Fingerprints> found = new_rows_in_fold(span.digest, sketch, listing.rows);
  const std::int64_t written = std::ranges::count(listing.rows, true, &ListedRow::was_written);
  if (!found && std::ssize(listing.rows) - written > span.digest.count) {
    // Rows have come that seem unwritten, as when another table has taken the name.
    listing = list(span.after, span.upto, INT64_MAX);
    note_untold(listing, std::ssize(listing.rows), {});
  } else if (!found) {
    note_untold(listing, written, since);
  }
  return {std::move(listing), KnownRows(std::move(found).value_or(Fingerprints()))};
}

Fingerprints FoldedSpans::taken_in(const Span& span) {
  if (!span.is_folded || span.dense) return table_.store.fingerprints_of(std::span(&span, 1))[0];
  const auto [listing, new_rows] = list_with_new_rows(span);
  Fingerprints taken;
  for (const ListedRow& row : listing.rows) {
    if (!new_rows.contains(row.fingerprint)) taken.push_back(row.fingerprint);
  }
  return taken;
}

Generator<Finds> FoldedSpans::dissolve(std::int64_t rows) {
  progress_.resume.reset();
  progress_.rows_left = 0;
  while (oldest_ != progress_.floor() && (rows == INT64_MAX || table_.store.rows_in_spans() < rows)) {
    Span span = required(table_.store.spans_upto(oldest_, 1))[0];
    Finds unfolded{.then = Finds::Then::may_stop};
    if (span.is_folded && span.dense) {
      span.is_folded = false;
      unfolded.edit.put_spans.emplace_back(span, Fingerprints());
    } else if (span.is_folded) {
      const auto [listing, new_rows] = list_with_new_rows(span);
      unfolded.edit = spans_of(span.after, listing, new_rows, false);
    }
    oldest_ = span.after;
    co_yield unfolded;
  }
  while (progress_.lowest != oldest_) {
    Finds dropped{.then = Finds::Then::may_stop};
    progress_.resume = progress_.lowest;
    if (progress_.gap == progress_.lowest) {
      progress_.lowest = progress_.gap_end;
      progress_.gap.reset();
    } else {
      for (const Span& span : next_spans(oldest_, ranges_per_page))
        dropped.edit.drop_spans.push_back(std::exchange(progress_.lowest, span.upto));
    }
    progress_.resume.reset();
    co_yield dropped;
  }
}

void FoldedSpans::begin_pass(const SweepStart& start) {
  progress_.resume = progress_.lowest;
  progress_.record.begin(start);
  progress_.next_highest_key = highest_serial_key(table_);
}

// Gives the spans from `resume` on, as far as `upto`.
std::vector<Span> FoldedSpans::next_spans(const Position& upto, int most) const {
  std::vector<Span> spans = required(table_.store.spans_after(*progress_.resume, most));
  const auto last = std::ranges::find(spans, upto, &Span::upto);
  if (last != spans.end()) spans.erase(last + 1, spans.end());
  return spans;
}

// Compares a few spans from `resume` on, and moves that past the ones that have no new row left.
Generator<Finds> FoldedSpans::compare(Span first) {
  std::vector<Span> done;
  if (first.is_folded) {
    std::vector<Span> spans = next_spans(oldest_, 2);
    if (!spans.back().is_folded) spans.pop_back();
    const std::vector<RangeChange> changes =
        changes_in(chain_.reader(), spans, chain_.usable(progress_.record.horizon));
    const auto changed =
        std::ranges::find_if(changes, [](RangeChange each) { return each != RangeChange::none; });
    if (changed != changes.end()) {
      const Span& span = spans[changed - changes.begin()];
      const auto [listing, new_rows] = list_with_new_rows(span);
      Finds renewed{.edit = spans_of(span.after, listing, new_rows, true)};
      progress_.rows_left -= std::ssize(listing.rows);
      progress_.resume = renewed.edit.put_spans[0].first.is_folded ? span.upto : span.after;
      co_yield renewed;
      co_return;
    }
    done = std::move(spans);
  } else {
    const std::vector<Span> unfolded{first};
    progress_.highest_folded_key.reset();
    co_yield chain_.reread(unfolded);
    // That may have split it.
    done = next_spans(first.upto, ranges_per_page);
  }
  for (const Span& span : done) progress_.rows_left -= span.digest.count;
  progress_.resume = done.back().upto;
  Finds folded{.edit = fold(done)};
  if (!folded.edit.is_empty()) co_yield folded;
}

Generator<Finds> FoldedSpans::sweep_step() {
  if (progress_.gap == progress_.resume && progress_.gap_is_blocked) progress_.resume = progress_.gap_end;
  if (progress_.gap == progress_.resume && progress_.waits(table_.reader.now())) {
    progress_.rows_left = 0;
  } else if (progress_.gap == progress_.resume) {
    Finds listed = list_gap();
    co_yield listed;
  } else if (progress_.resume != oldest_) {
    Span first = next_spans(oldest_, 1)[0];
    co_yield compare(first);
  }
  if (progress_.resume != oldest_) co_return;
  progress_.resume.reset();
  progress_.rows_left = 0;
  progress_.highest_key = std::exchange(progress_.next_highest_key, std::nullopt);
  progress_.record.end(table_.reader.now());
}

}  // namespace rowcall
