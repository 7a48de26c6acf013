#include "cursor/compare/old_rows.hpp"

#include "cursor/compare/untold_rows.hpp"
#include "cursor/compare/walk.hpp"

namespace rowcall {
namespace {

constexpr std::size_t fingerprints_per_shelf = 100'000;

// Shelves are spans in a chain of their own: no place among rows is just before several values. The first of
// a chain holds the bounds of the dense spans in place of fingerprints.
Position shelf_start(std::size_t chain, std::size_t shelf) {
  return {{std::to_string(chain), std::to_string(shelf)}, true};
}

std::vector<Span> shelves_of(CursorStore& store, std::size_t chain) {
  return required(store.spans_after(shelf_start(chain, 0), std::numeric_limits<int>::max()));
}

}  // namespace

std::optional<std::vector<FormerColumn>> former_columns(const TableShape& shape,
                                                        const std::vector<std::string>& names,
                                                        const std::vector<std::string>& types) {
  std::vector<FormerColumn> columns;
  for (const std::string& name : names) {
    const Column* column = find_column(shape.all_columns, name);
    if (column == nullptr) return std::nullopt;
    columns.push_back({*column, types.empty() ? type_of(*column) : types.at(columns.size())});
    if (columns.back().change() == TypeChange::other) return std::nullopt;
  }
  return columns;
}

OldRows::OldRows(const WatchedTable& table, const OldRowsProgress& progress)
    : table_(table), writers_(progress.writers), unwritten_upto_(progress.unwritten_upto) {
  for (const FormerSpans& spans : progress.former) {
    const std::vector<Fingerprints> lists =
        table.store.fingerprints_of(shelves_of(table.store, shelved_.size()));
    Fingerprints rows;
    for (const Fingerprints& list : std::span(lists).subspan(1))
      rows.insert(rows.end(), list.begin(), list.end());
    add(spans, lists[0], std::move(rows));
  }
}

void OldRows::add(const FormerSpans& spans, std::vector<std::int64_t> runs, Fingerprints rows) {
  std::ranges::sort(runs);
  const FormerFingerprint fingerprint{former_columns(table_.shape, spans.order, spans.types).value(),
                                      former_columns(table_.shape, spans.hashed).value()};
  // The spans may begin among the rows of one value, and then all of those count as old.
  const Position upto = Position::at(spans.oldest.first_value(), spans.oldest.before);
  shelved_.push_back(
      {{fingerprint.order[0], upto, std::move(runs)}, fingerprint, KnownRows(std::move(rows)), spans.folded});
}

void OldRows::add(const FormerSpans& spans, const Position& frontier) {
  std::vector<std::int64_t> runs;
  Fingerprints rows;
  // Without a cursor, the spans' two ends are written alike.
  bool has_more = spans.oldest != frontier || frontier.values.empty();
  for (Position next = spans.oldest; has_more;) {
    const std::vector<Span> stored = table_.store.spans_after(next, ranges_per_page);
    for (std::size_t at = 0; const Fingerprints& taken : table_.store.fingerprints_of(stored)) {
      const Span& span = stored[at++];
      if (span.dense)
        runs.insert(runs.end(), {std::stoll(span.after.values[0]) + 1, std::stoll(span.upto.values[0]) + 1});
      rows.insert(rows.end(), taken.begin(), taken.end());
      next = span.upto;
    }
    has_more = !stored.empty() && next != frontier;
  }
  add(spans, std::move(runs), std::move(rows));
}

CursorEdit OldRows::shelve() const {
  CursorEdit edit{.forget_spans = true};
  for (std::size_t chain = 0; chain < shelved_.size(); ++chain) {
    std::size_t shelves = 0;
    const auto put = [&](std::span<const Fingerprint> list) {
      const Span shelf{shelf_start(chain, shelves), shelf_start(chain, shelves + 1)};
      edit.put_spans.emplace_back(shelf, Fingerprints(list.begin(), list.end()));
      ++shelves;
    };
    put(shelved_[chain].outside.runs);
    for (std::span rest(shelved_[chain].rows.all()); !rest.empty();) {
      const std::size_t count = std::min(rest.size(), fingerprints_per_shelf);
      put(rest.first(count));
      rest = rest.subspan(count);
    }
  }
  return edit;
}

CursorEdit OldRows::forget(const WatchedTable& table, OldRowsProgress& progress) {
  CursorEdit edit;
  for (std::size_t chain = 0; chain < progress.former.size(); ++chain) {
    for (const Span& shelf : shelves_of(table.store, chain)) edit.drop_spans.push_back(shelf.after);
  }
  progress = {};
  return edit;
}

// Any one of the tests will do, since a new row passes them all.
std::optional<CursorValue> OldRows::lowest_new(const Column& column) const {
  if (!shelved_.empty() && shelved_[0].outside.upto.values.empty()) return CursorValue();
  const RowTest test = shelved_.empty()
                           ? RowTest(row_test::WrittenBy{*writers_})
                           : row_test::Outside{shelved_[0].outside.column, shelved_[0].outside.upto};
  const CursorValue lowest = table_.reader.lowest_passing(column, test);
  return lowest ? std::optional(lowest) : std::nullopt;
}

void OldRows::ask_in(Layout& layout) const {
  for (const Shelved& spans : shelved_) {
    layout.tests.emplace_back(spans.outside);
    layout.extras.emplace_back(spans.fingerprint);
  }
  if (writers_) {
    layout.tests.emplace_back(row_test::WrittenBy{*writers_});
    layout.tests.push_back(unwritten_upto_
                               ? RowTest(row_test::Outside{shelved_[0].outside.column, *unwritten_upto_})
                               : row_test::Never());
  }
  for (const Shelved& spans : shelved_) {
    if (!spans.folded) continue;
    layout.tests.insert(layout.tests.end(),
                        {row_test::Outside{spans.outside.column, spans.outside.upto},
                         spans.folded->has_higher_key(table_.shape), spans.folded->written(table_.shape)});
  }
}

OldRows::Age OldRows::age_of(const Page& page, int row, Places from) const {
  enum { is_above_folded, has_higher_key, was_written, tests_of_folded };
  int first_test = from.test + static_cast<int>(shelved_.size());
  if (writers_) {
    if (!page.passes(row, first_test) && !page.passes(row, first_test + 1)) return Age::old;
    first_test += 2;
  }
  Age age = Age::is_new;
  for (int place = 0; const Shelved& spans : shelved_) {
    const auto passes = [&](int test) { return page.passes(row, first_test + test); };
    const std::optional<std::string> fingerprint = page.extra(row, from.extra + place);
    if (fingerprint && spans.rows.contains(std::stoll(*fingerprint))) return Age::old;
    if (!spans.folded || passes(is_above_folded)) {
      if (!page.passes(row, from.test + place)) return Age::old;
    } else if (!passes(has_higher_key)) {
      if (!passes(was_written)) return Age::old;
      age = Age::untold;
    }
    ++place;
    if (spans.folded) first_test += tests_of_folded;
  }
  return age;
}

void OldRows::note_untold(const Page& page) const {
  std::int64_t writer = INT64_MAX;
  for (const Shelved& spans : shelved_) {
    if (spans.folded) writer = std::min(writer, spans.folded->first_writer(table_.shape));
  }
  std::vector<int> rows;
  for (int row = 0; row < page.size() && writer != INT64_MAX; ++row) {
    if (page.wanted(row) && age_of(page, row) == Age::untold) rows.push_back(row);
  }
  if (rows.empty()) return;
  table_.untold->add(table_, std::ssize(rows), page.position_value(rows.front(), 0),
                     page.position_value(rows.back(), 0), writer);
}

}  // namespace rowcall
