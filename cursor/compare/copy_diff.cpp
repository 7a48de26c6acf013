#include "cursor/compare/copy_diff.hpp"

#include <limits>

#include "core/event/row_diff.hpp"

namespace rowcall {
namespace {

// The places of a first copy's tests.
enum FirstCopyTest { must_insert, was_written, has_higher_key, seems_inserted };

}  // namespace

CopyStart CopyStart::now(const WatchedTable& table, const CursorValue& top) {
  const TableShape& shape = table.shape;
  return {shape.has_xmin ? table.reader.uncommitted() : Uncommitted(),
          shape.has_integer_key() ? table.reader.highest(shape.key[0], {}, 0) : std::nullopt, top};
}

CopyRules CopyRules::first_copy(const WatchedTable& table, RowTest is_insert,
                                const std::optional<CopyStart>& start, bool others_are_old) {
  using namespace row_test;
  CopyRules rules(Kind::first_copy, {std::move(is_insert), Never(), Never(), Never()});
  if (!start) return rules;
  const TableShape& shape = table.shape;
  const RowTest above_top =
      shape.cursor ? RowTest(Above{{*shape.cursor}, Position::at(start->top)}) : Never();
  // Without an xmin, only the cursor shows that a row was written.
  rules.tests_[was_written] =
      shape.has_xmin && start->writers.xmax != 0 ? WrittenBy{start->writers} : above_top;
  // Integer keys mostly rise, so a row with a lower one is hardly new. Other keys say nothing.
  if (shape.has_integer_key()) {
    rules.tests_[has_higher_key] = Above{shape.key, Position::at(start->highest_key)};
  } else {
    rules.tests_[seems_inserted] = shape.cursor ? above_top : Meets();
  }
  rules.others_are_old_ = others_are_old;
  rules.open_at_start_ = start->writers.open;
  return rules;
}

Layout CopyRules::layout(const WatchedTable& table, std::vector<Column> order) const {
  return {.order = std::move(order),
          .is_unique = table.shape.key_is_unique,
          .by_content = true,
          .with_xmin = table.with_xmin || (table.shape.has_xmin && !open_at_start_.empty()),
          .tests = tests_};
}

// Nothing that SELECT can read tells an updated row from an inserted one, so where the key does not settle
// it, this gives the likelier of the two. A job that fires only one of them gets that, so that no change is
// lost.
bool CopyRules::is_unseen_update(const TableSpec& spec, const Page& page, int row) const {
  if (page.passes(row, has_higher_key)) return false;
  if (others_are_old_) return true;
  if (spec.fires_inserts != spec.fires_updates) return spec.fires_updates;
  // A transaction that was open at the start may have drawn a key below the highest one.
  const bool was_open = std::holds_alternative<row_test::WrittenBy>(tests_[was_written]) &&
                        !open_at_start_.empty() && std::ranges::count(open_at_start_, page.xmin(row)) > 0;
  return !was_open && !page.passes(row, seems_inserted);
}

bool CopyRules::fires(const TableSpec& spec, Change& change, std::optional<CopiedRow>& copied,
                      const Page& page, int row) const {
  const bool inside = !change.row.empty();
  if (!copied) {
    if (!inside || kind_ != Kind::first_copy || page.passes(row, must_insert)) return inside;
    if (!page.passes(row, was_written)) return page.passes(row, has_higher_key);
    if (is_unseen_update(spec, page, row)) change.kind = EventKind::update;
    return true;
  }
  if (inside && !copied->json.empty()) {
    if (copied->never_read) return true;
    change.kind = EventKind::update;
    change.old_row = std::move(copied->json);
    // A column that is only in one of the two was added or dropped, which is no change.
    return !change.fault.empty() || !changed_columns_in_text(change.old_row, change.row).empty();
  }
  if (!inside && copied->json.empty()) return false;
  change.by_filter = true;
  if (!inside) {
    change.kind = EventKind::remove;
    change.row = std::move(copied->json);
  }
  if (kind_ == Kind::first_copy) return page.passes(row, was_written);
  return kind_ == Kind::all || (kind_ == Kind::where_edited && page.passes(row, 0) == inside);
}

Compared compare_with_copy(const WatchedTable& table, const RangeReader& reader, const Page& page,
                           const KnownRows& known, const CopyRules& rules,
                           std::optional<std::int64_t> bucket) {
  std::vector<int> rows;
  std::vector<std::string> keys;
  for (int row = 0; row < page.size(); ++row) {
    if (known.contains(page.fingerprint(row))) continue;
    rows.push_back(row);
    keys.push_back(reader.key_of(page, row));
  }
  auto copies =
      table.store.copied_rows(keys, bucket ? PageSize::most_bytes : std::numeric_limits<std::size_t>::max());

  Finds finds;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const int row = rows[index];
    if (index == copies.size() || (bucket && std::ssize(finds.changes) == table.budget))
      return {std::move(finds), row};
    std::optional<CopiedRow>& copied = copies[index];
    Change change = reader.change_for(page, row);
    const bool unreadable = !change.fault.empty();
    CopiedRow current{std::move(keys[index]), bucket.value_or(copied ? copied->bucket : no_bucket),
                      page.fingerprint(row), change.row, unreadable};
    // The row may have been copied before a column was excluded.
    const bool had_excluded = copied && drop_columns_from_text(copied->json, table.spec.excluded_columns);
    if (copied && !had_excluded && copied->fingerprint == current.fingerprint &&
        (unreadable || current.json == copied->json)) {
      if (copied->bucket != current.bucket) finds.edit.move_rows.emplace_back(current.key, current.bucket);
      continue;
    }
    // The next change of an unreadable row starts from the last values that could be delivered.
    if (unreadable && copied && !copied->json.empty()) {
      current.json = copied->json;
      current.never_read = copied->never_read;
    }
    finds.edit.put_rows.push_back(std::move(current));
    if (!bucket) change.cursor = page.value(row, 0);
    if (rules.fires(table.spec, change, copied, page, row)) finds.changes.push_back(std::move(change));
  }
  return {std::move(finds), page.size()};
}

}  // namespace rowcall
