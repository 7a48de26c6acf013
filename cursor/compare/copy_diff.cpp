#include "cursor/compare/copy_diff.hpp"

#include "core/event/row_diff.hpp"
#include "core/zones/zone.hpp"
#include "cursor/compare/old_rows.hpp"

namespace rowcall {
namespace {

using Verdict = CopyRules::Verdict;

// This ends the `json` of a row that was never read, if it is from before the job's start.
constexpr char mark_of_old_row = ' ';

// Looks for the rows that the copy lacks under their former keys. Each of those serves one row.
void find_under_former_keys(const WatchedTable& table, const CopyRules& rules, const Page& page,
                            const std::vector<int>& rows, std::vector<std::optional<CopiedRow>>& copies) {
  std::map<std::string, std::size_t> places;
  for (std::size_t index = 0; index < copies.size(); ++index) {
    if (const auto key = copies[index] ? std::nullopt : rules.former_key(page, rows[index]))
      places.emplace(*key, index);
  }
  std::vector<std::string> keys;
  keys.reserve(places.size());
  for (const auto& [key, index] : places) keys.push_back(key);
  if (keys.empty()) return;
  auto found = table.store.copied_rows(keys, std::numeric_limits<std::size_t>::max());
  for (std::size_t at = 0; at < keys.size(); ++at) copies[places[keys[at]]] = std::move(found[at]);
}

}  // namespace

// A cursor may as well be the time of the last update.
const Column* creation_column(const TableShape& shape) {
  const Column* cursor = nullptr;
  for (const Column& column : shape.columns) {
    if (!column.has_default ||
        (column.kind != CursorKind::timestamptz && column.kind != CursorKind::timestamp))
      continue;
    if (!shape.cursor || column.name != shape.cursor->name) return &column;
    cursor = &column;
  }
  return cursor;
}

Position place_before(Time time, const Column& column, const TableShape& shape) {
  if (column.kind != CursorKind::timestamptz)
    time = Time(Zone(shape.timezone).local(time).time_since_epoch());
  return Position::at(format_time(time), true);
}

CopyStart CopyStart::now(const WatchedTable& table, const CursorValue& top, Time clock) {
  const TableShape& shape = table.shape;
  return {shape.has_xmin ? table.reader.uncommitted() : Uncommitted(),
          shape.has_integer_key() ? table.reader.highest(shape.key[0], {}, 0) : std::nullopt,
          top,
          clock,
          false,
          table.reader.writes().counted};
}

void CopyRules::ask(Test place, RowTest test) {
  if (std::holds_alternative<row_test::Never>(test)) return;
  tests_.resize(std::max<std::size_t>(tests_.size(), place + 1));
  tests_[place] = std::move(test);
}

CopyRules CopyRules::first_copy(const WatchedTable& table, RowTest is_insert,
                                const std::optional<CopyStart>& start, bool others_are_old) {
  using namespace row_test;
  CopyRules rules;
  rules.kind_ = Kind::first_copy;
  rules.ask(must_insert, std::move(is_insert));
  if (!start) return rules;
  const TableShape& shape = table.shape;
  const RowTest above_top =
      shape.cursor ? RowTest(Above{{*shape.cursor}, Position::at(start->top)}) : Never();
  // Without an xmin, only the cursor shows that a row was written.
  const bool goes_by_xmin = shape.has_xmin && start->writers.xmax != 0;
  rules.ask(was_written, goes_by_xmin ? WrittenBy{start->writers} : above_top);
  // Integer keys mostly rise, so a row with a lower one is hardly new. Other keys say nothing.
  if (shape.has_integer_key()) {
    rules.ask(has_higher_key, Above{shape.key, Position::at(start->highest_key)});
  } else {
    rules.ask(seems_inserted, shape.cursor ? above_top : Meets());
  }
  if (const Column* created = creation_column(shape); created != nullptr && start->clock != Time())
    rules.ask(is_dated_later,
              Outside{{*created, type_of(*created)}, place_before(start->clock, *created, shape)});
  rules.trusts_clock_ = start->trusts_clock || shape.has_integer_key();
  rules.others_are_old_ = others_are_old;
  if (goes_by_xmin) rules.open_at_start_ = start->writers.open;
  return rules;
}

CopyRules CopyRules::renewal(const WatchedTable& table, RowTest is_insert,
                             const std::optional<CopyStart>& start) {
  CopyRules rules = first_copy(table, std::move(is_insert), start);
  rules.kind_ = Kind::renewal;
  return rules;
}

CopyRules CopyRules::where_edited(row_test::Meets earlier_where, RowTest was_written) {
  CopyRules rules = where_unknown(std::move(was_written));
  rules.kind_ = Kind::where_edited;
  rules.ask(met_earlier_where, std::move(earlier_where));
  return rules;
}

CopyRules CopyRules::where_unknown(RowTest was_written) {
  CopyRules rules;
  rules.kind_ = Kind::where_unknown;
  rules.ask(Test::was_written, std::move(was_written));
  return rules;
}

void CopyRules::follow(const RowMigration& migration, std::vector<FormerColumn> former_key,
                       RowTest is_unswept) {
  migration_ = &migration;
  ask(was_written_since_sweep, std::move(is_unswept));
  ask(was_written_after_migration, migration.was_written());
  former_key_ = std::move(former_key);
}

Layout CopyRules::layout(const WatchedTable& table, std::vector<Column> order) const {
  Layout layout{.order = std::move(order),
                .is_unique = table.shape.key_is_unique,
                .by_content = true,
                .with_xmin = table.with_xmin || !open_at_start_.empty(),
                .tests = tests_,
                .extras = {former_key_.begin(), former_key_.end()}};
  if (asks_content()) layout.extras.emplace_back(ContentHash());
  if (table.old_rows != nullptr) table.old_rows->ask_in(layout);
  return layout;
}

bool CopyRules::is_left_to_spans(const WatchedTable& table, const Page& page, int row) const {
  const OldRows::Places from{static_cast<int>(tests_.size()),
                             static_cast<int>(former_key_.size()) + (asks_content() ? 1 : 0)};
  return table.old_rows != nullptr && !table.old_rows->contains(page, row, from);
}

std::optional<std::string> CopyRules::former_key(const Page& page, int row) const {
  Position key;
  for (int place = 0; place < std::ssize(former_key_); ++place) {
    std::optional<std::string> value = page.extra(row, place);
    if (!value) return std::nullopt;
    key.values.push_back(std::move(*value));
  }
  return key.values.empty() ? std::nullopt : std::optional(key.encode());
}

bool CopyRules::migrate(std::string& copied, const Change& change, const TableShape& shape, const Page& page,
                        int row) const {
  bool has_changed = false;
  if (migration_ != nullptr && *migration_ != RowMigration()) {
    const std::string before = copied;
    migration_->apply(copied, change.fault.empty() ? std::string_view(change.row) : "",
                      passes(page, row, was_written_after_migration), shape);
    has_changed = copied != before;
  }
  // The row may have been copied before a column was excluded.
  return drop_columns_from_text(copied, shape.excluded) || has_changed;
}

// Nothing that SELECT can read tells an updated row from an inserted one, so where its key and its time of
// creation do not settle it, this gives the likelier of the two. A job that fires only one of them gets that,
// so that no change is lost.
bool CopyRules::is_unseen_update(const TableSpec& spec, const Page& page, int row) const {
  if (passes(page, row, has_higher_key)) return false;
  // A transaction that was open at the start may have drawn a key below the highest one, or an earlier time.
  const bool was_open = !open_at_start_.empty() && std::ranges::count(open_at_start_, page.xmin(row)) > 0;
  const bool is_older = !was_open && is_asked(is_dated_later) && !passes(page, row, is_dated_later);
  if (others_are_old_ || (is_older && trusts_clock_)) return true;
  if (spec.fires_inserts != spec.fires_updates) return spec.fires_updates;
  return is_older || (!was_open && !passes(page, row, seems_inserted));
}

Verdict CopyRules::judge_unseen(const TableSpec& spec, Change& change, const Page& page, int row) const {
  if (change.row.empty()) return Verdict::none;
  if ((kind_ != Kind::first_copy && kind_ != Kind::renewal) || passes(page, row, must_insert))
    return Verdict::fires;
  if (passes(page, row, was_written)) {
    if (is_unseen_update(spec, page, row)) change.kind = EventKind::update;
    return Verdict::fires;
  }
  if (passes(page, row, has_higher_key)) return Verdict::fires;
  return kind_ == Kind::renewal ? Verdict::skipped : Verdict::none;
}

Verdict CopyRules::judge(const TableSpec& spec, Change& change, std::optional<CopiedRow>& copied,
                         bool is_unread_old_row, const Page& page, int row) const {
  const bool inside = !change.row.empty();
  if (!copied || (inside && must_fire(page, row))) return judge_unseen(spec, change, page, row);
  if (!inside && copied->json.empty()) return Verdict::none;
  const Verdict if_written = passes(page, row, was_written) ? Verdict::fires
                             : kind_ == Kind::renewal       ? Verdict::skipped
                                                            : Verdict::quiet;
  if (inside && !copied->json.empty()) {
    if (is_unread_old_row) {
      change.kind = EventKind::update;
      // The column that was in the way may only have been dropped, or taken out of the job.
      if (is_asked(was_written_since_sweep) && !passes(page, row, was_written_since_sweep))
        return Verdict::quiet;
    } else if (!copied->never_read) {
      change.kind = EventKind::update;
      change.old_row = std::move(copied->json);
      // A column that is only in one of the two has come or gone by an edit of the job, which is no change.
      if (change.fault.empty() && changed_columns_in_text(change.old_row, change.row).empty())
        return Verdict::quiet;
    }
    return kind_ == Kind::renewal ? if_written : Verdict::fires;
  }
  change.by_filter = true;
  if (!inside) {
    change.kind = EventKind::remove;
    change.row = std::move(copied->json);
  }
  if (kind_ == Kind::where_edited && passes(page, row, met_earlier_where) == inside) return Verdict::fires;
  // A poll may have seen the write already.
  if (asks_content() && !inside &&
      page.extra(row, static_cast<int>(former_key_.size())) == std::to_string(copied->fingerprint))
    return Verdict::quiet;
  return kind_ == Kind::all ? Verdict::fires : if_written;
}

bool take_mark_of_old_row(CopiedRow& row) {
  const bool is_marked = row.never_read && row.json.ends_with(mark_of_old_row);
  if (is_marked) row.json.pop_back();
  return is_marked;
}

void note_verdict(Finds& finds, const TableSpec& spec, Verdict verdict, Change change) {
  if (verdict == Verdict::skipped) {
    finds.skipped += static_cast<int>(change.kind == EventKind::insert   ? spec.fires_inserts
                                      : change.kind == EventKind::update ? spec.fires_updates
                                                                         : spec.fires_deletes);
  }
  if (verdict == Verdict::fires) {
    finds.changes.push_back(std::move(change));
  } else if (verdict != Verdict::none && spec.lists_quiet_changes) {
    finds.quiet.push_back(std::move(change));
  }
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
  find_under_former_keys(table, rules, page, rows, copies);

  Finds finds;
  finds.changes.reserve(rows.size());
  finds.edit.put_rows.reserve(rows.size());
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const int row = rows[index];
    if (index == copies.size() || (bucket && std::ssize(finds.changes) == table.budget))
      return {std::move(finds), row};
    std::optional<CopiedRow>& copied = copies[index];
    Change change = reader.change_for(page, row);
    const bool unreadable = !change.fault.empty();
    CopiedRow current{std::move(keys[index]), bucket.value_or(copied ? copied->bucket : no_bucket),
                      page.fingerprint(row), change.row, unreadable};
    const bool is_unread_old_row = copied && take_mark_of_old_row(*copied);
    const bool was_migrated = copied && rules.migrate(copied->json, change, table.shape, page, row);
    const bool has_moved = copied && copied->key != current.key;
    if (has_moved) finds.edit.drop_rows.push_back(copied->key);
    if (copied && !was_migrated && !has_moved && !rules.must_fire(page, row) &&
        copied->fingerprint == current.fingerprint && (unreadable || current.json == copied->json)) {
      if (copied->bucket != current.bucket) finds.edit.move_rows.emplace_back(current.key, current.bucket);
      continue;
    }
    // The next change of an unreadable row starts from the last values that could be delivered.
    if (unreadable && copied && !copied->json.empty()) {
      current.json = copied->json;
      current.never_read = copied->never_read;
    }
    if (!bucket) change.cursor = page.value(row, 0);
    const Verdict verdict = rules.judge(table.spec, change, copied, is_unread_old_row, page, row);
    // Such a row is no insert when it becomes readable, unless its failed run was one.
    const bool is_insert = verdict == Verdict::fires && change.kind == EventKind::insert;
    if (current.never_read && !is_insert && (is_unread_old_row || !copied || copied->json.empty()))
      current.json += mark_of_old_row;
    // It has not fired, so the copy must lack it, in case the job keeps that after all.
    if (is_insert && rules.is_left_to_spans(table, page, row)) continue;
    finds.edit.put_rows.push_back(std::move(current));
    note_verdict(finds, table.spec, verdict, std::move(change));
  }
  return {std::move(finds), page.size()};
}

}  // namespace rowcall
