#include "cursor/compare/copy_sweep.hpp"

#include "core/event/row_diff.hpp"
#include "cursor/catalog/respelling.hpp"
#include "cursor/compare/old_rows.hpp"

namespace rowcall {
namespace {

constexpr int keys_per_lookup = 250;

// Other failures come from the connection or the server.
bool may_come_from_a_condition(const pg::Failure& failure) {
  return failure.blames_values() || failure.blames_statement() || failure.is(pg::Cause::too_large);
}

RowTest written_since_sweep(const WatchedTable& table, const CopyProgress& copy) {
  return table.shape.has_xmin && copy.unswept.xmax != 0 ? RowTest(row_test::WrittenBy{copy.unswept})
                                                        : row_test::Never();
}

CopyRules rules_of(const WatchedTable& table, const CopyProgress& copy) {
  if (copy.stage == CopyProgress::Stage::built) {
    if (copy.where_is_mixed) return CopyRules::where_unknown(written_since_sweep(table, copy));
    if (copy.where == table.spec.where) return {};
    return CopyRules::where_edited({copy.where, copy.migration.moved}, written_since_sweep(table, copy));
  }
  RowTest is_insert = row_test::Never();
  if (copy.spans_from || copy.fires_above) is_insert = row_test::Meets();
  // A row without a cursor value is in no span, so it may be an old one.
  if (copy.spans_from && table.shape.cursor) {
    is_insert = row_test::Above{cursor_then_key(table.shape), *copy.spans_from};
  } else if (copy.fires_above && *copy.fires_above) {
    is_insert = row_test::Above{{*table.shape.cursor}, Position::at(*copy.fires_above)};
  }
  return copy.is_renewal ? CopyRules::renewal(table, is_insert, copy.start)
                         : CopyRules::first_copy(table, is_insert, copy.start);
}

// An older state file holds no types, which count as unchanged.
bool has_other_types(const std::vector<std::string>& saved, const std::vector<Column>& columns) {
  return !saved.empty() && saved != types_of(columns);
}

bool has_other_money(const CopyProgress& copy, const TableShape& shape) {
  return !copy.lc_monetary.empty() && copy.lc_monetary != shape.lc_monetary &&
         std::ranges::any_of(shape.columns, &Column::may_hold_money);
}

std::vector<std::string> definitions_of(const TableShape& shape) {
  std::vector<std::string> definitions(shape.has_definitions() ? shape.columns.size() : 0);
  for (std::size_t at = 0; at < definitions.size(); ++at) definitions[at] = shape.columns[at].definition;
  return definitions;
}

bool has_other_columns(const CopyProgress& copy, const TableShape& shape) {
  return copy.columns != names_of(shape.columns) || has_other_types(copy.column_types, shape.columns) ||
         has_other_money(copy, shape) ||
         (!copy.definitions.empty() && copy.definitions != definitions_of(shape));
}

void note_new_types(CopyProgress& copy, const TableShape& shape) {
  RowMigration& migration = copy.migration;
  migration.respells_money |= has_other_money(copy, shape);
  for (std::size_t at = 0; at < copy.column_types.size(); ++at) {
    const std::string& name = copy.columns[at];
    const Column* column = find_column(shape.columns, name);
    if (column != nullptr && type_of(*column) != copy.column_types[at] &&
        std::ranges::count(migration.retyped, name, &RowMigration::Retyped::name) == 0)
      migration.retyped.push_back({name, copy.column_types[at]});
    if (column == nullptr || at >= copy.definitions.size()) continue;
    if (const Json respelling = respelling_between(copy.definitions[at], column->definition);
        !respelling.is_null())
      migration.respelled.push_back({name, respelling.dump()});
  }
}

// Joins neighbours that fit into one bucket, and gives the edit that does the same in the store.
template <typename Fits>
Finds join_buckets(std::vector<Bucket>& buckets, const Fits& fits) {
  Finds finds;
  const std::vector<Bucket> stored = std::exchange(buckets, {});
  for (const auto& [bucket, parts] : join_small(stored, fits)) {
    buckets.push_back(bucket);
    if (parts.size() > 1) finds.edit.put_buckets.push_back(bucket);
    for (const Bucket& later : parts.subspan(1)) finds.edit.merge_buckets.emplace_back(later.id, bucket.id);
  }
  return finds;
}

// An unfinished sweep has judged its first buckets by the `where` and the columns that it began under.
Generator<Finds> start_or_resume(const WatchedTable& table, CopyProgress& copy) {
  // Under another type or collation of the key the buckets' bounds are out of order, and may not even be
  // values of it. So all buckets become one, which the sweep then splits as it reads.
  while (has_other_types(copy.key_types, table.shape.key)) {
    copy.refreshing_columns = true;
    copy.resume.reset();
    std::vector<Bucket> buckets = table.store.buckets_after({}, ranges_per_page);
    if (buckets.size() < 2) break;
    Finds joined = join_buckets(buckets, [](const Bucket&, const Bucket&) { return true; });
    joined.then = Finds::Then::may_stop;
    co_yield joined;
  }
  const bool other_where = copy.sweep_where != table.spec.where;
  const bool other_columns = has_other_columns(copy, table.shape);
  copy.where_is_mixed |= other_where && copy.sweep_where != copy.where;
  copy.refreshing_columns |= other_columns;
  copy.sweep_where = table.spec.where;
  note_new_types(copy, table.shape);
  copy.lc_monetary = table.shape.lc_monetary;
  copy.columns = names_of(table.shape.columns);
  copy.column_types = types_of(table.shape.columns);
  copy.definitions = definitions_of(table.shape);
  copy.key_types = types_of(table.shape.key);
  if (!copy.resume || other_where || other_columns) {
    copy.resume.emplace();
    copy.pass = CopyProgress::Pass::buckets;
    copy.rows_copied = 0;
    copy.record.begin(SweepStart::now(table));
  }
  if (copy.is_out_of_step(table)) copy.record.horizon = 0;
  if (copy.stage != CopyProgress::Stage::built) copy.rows_expected = table.shape.estimated_rows;
  if (copy.last_bucket != no_bucket) co_return;
  Finds first{.edit = {.put_buckets = {{.id = ++copy.last_bucket}}}};
  co_yield first;
}

void pass_bucket(CopyProgress& copy, const Bucket& bucket) {
  copy.resume = bucket.upto;
  if (bucket.upto.values.empty()) copy.pass = CopyProgress::Pass::deletes;
}

// The keys alone show which rows have gone, so the server hashes none. Gives nothing if they take several
// pages.
std::optional<Finds> trim_bucket(const WatchedTable& table, CopyProgress& copy, Unread<Bucket>& unread) {
  const auto reader = table.reader.ranges(
      {.order = table.shape.key, .is_unique = table.shape.key_is_unique, .is_silent = true});
  const Page page = reader->read(unread.range.after, unread.range.upto, {}, std::nullopt);
  unread.has_only_lost_rows = false;
  if (page.more()) return std::nullopt;
  std::vector<std::string> keys(page.size());
  for (int row = 0; row < page.size(); ++row) keys[row] = reader->key_of(page, row);
  unread.is_done = true;
  pass_bucket(copy, unread.range);
  return Finds{.edit = {.trim_buckets = {{unread.range.id, std::move(keys)}}}};
}

// Each page but a bucket's last becomes a bucket of its own. `resume` is saved with every page, since to read
// one again under an edited `where` would keep silent about real changes.
Compared read_bucket(const WatchedTable& table, CopyProgress& copy, RangeReader& reader,
                     const CopyRules& rules, std::deque<Unread<Bucket>>& unread) {
  auto& [bucket, known, is_done, has_only_lost_rows] = unread[0];
  const Page page = reader.read(bucket.after, bucket.upto, known.all(), std::nullopt);
  // The server reads the next bucket while the caller commits this one.
  if (unread.size() > 1 && !unread[1].has_only_lost_rows && !page.more() && !table.budget)
    reader.expect(unread[1].range.after, unread[1].range.upto, unread[1].known.all());
  Compared compared = compare_with_copy(table, reader, page, known, rules, bucket.id);
  CursorEdit& edit = compared.finds.edit;
  if (copy.stage != CopyProgress::Stage::built) copy.rows_copied += compared.rows;
  std::vector<std::string> keys(compared.rows);
  for (int row = 0; row < compared.rows; ++row) keys[row] = reader.key_of(page, row);
  is_done = compared.rows == page.size() && !page.more();
  if (is_done) {
    edit.trim_buckets.emplace_back(bucket.id, std::move(keys));
    pass_bucket(copy, bucket);
    return compared;
  }
  const std::int64_t target = ++copy.last_bucket;
  edit.move_rows.clear();
  // The rewritten rows are in the page's order, and all the others are moved.
  auto rewritten = edit.put_rows.begin();
  for (std::string& key : keys) {
    if (rewritten != edit.put_rows.end() && rewritten->key == key) {
      (rewritten++)->bucket = target;
    } else {
      edit.move_rows.emplace_back(std::move(key), target);
    }
  }
  const Position end = page.position(compared.rows - 1);
  edit.put_buckets = {{bucket.after, end, target}, {end, bucket.upto, bucket.id}};
  known.remove(page, compared.rows);
  copy.resume = bucket.after = end;
  return compared;
}

Generator<Finds> compare_buckets(const WatchedTable& table, CopyProgress& copy, CopyRules rules,
                                 const MustPause& must_pause) {
  rules.follow(copy.migration,
               former_columns(table.shape, copy.former_key, copy.former_key_types)
                   .value_or(std::vector<FormerColumn>()),
               copy.refreshing_columns ? written_since_sweep(table, copy) : row_test::Never());
  const auto reader = table.reader.ranges(rules.layout(table, table.shape.key));
  const auto fits = [&](const Bucket& earlier, const Bucket& later) {
    return earlier.digest.count + later.digest.count <= table.reader.rows_per_page() / 2 &&
           std::cmp_less_equal(earlier.bytes + later.bytes, PageSize::most_bytes);
  };
  // With a cursor, the polls have taken most of the rows that were written.
  const Expect few = table.shape.cursor ? Expect::few_changes : Expect::few_writes;
  for (Expect expect = few; copy.pass == CopyProgress::Pass::buckets;) {
    const int at_once = ranges_per_page * (copy.record.horizon != 0 && expect == few ? 4 : 1);
    std::vector<Bucket> buckets = required(table.store.buckets_after(*copy.resume, at_once));
    Finds joined = join_buckets(buckets, fits);
    if (!joined.edit.is_empty()) co_yield joined;

    std::set<std::int64_t> changed;
    const auto read_page = [&](std::deque<Unread<Bucket>>& unread) {
      if (auto trimmed = unread[0].has_only_lost_rows ? trim_bucket(table, copy, unread[0]) : std::nullopt)
        return std::move(*trimmed);
      Compared read = read_bucket(table, copy, *reader, rules, unread);
      if (!read.finds.edit.put_rows.empty()) changed.insert(unread[0].range.id);
      return std::move(read.finds);
    };
    // A fingerprint covers the text of values, so it does not show that a column has another name or type.
    co_yield walk(*reader, table.store, buckets, copy.refreshing_columns ? Expect::other_rows : expect,
                  copy.record.horizon, read_page);
    // If all of these have changed, as after an update of every row, so will the next ones.
    expect = changed.size() == buckets.size() ? Expect::changes : few;
    pass_bucket(copy, buckets.back());
    if (copy.pass != CopyProgress::Pass::buckets || (must_pause && must_pause())) co_return;
    // Versions are compared again sooner than the place is saved.
    co_yield offer_stop(copy.record.horizon == 0);
  }
}

Generator<Finds> find_deleted_rows(const WatchedTable& table, const CopyProgress& copy) {
  const auto reader = table.reader.ranges(CopyRules().layout(table, table.shape.key));
  for (std::string after;;) {
    std::vector<std::string> keys = table.store.keys_without_bucket(after, keys_per_lookup);
    if (keys.empty()) co_return;
    co_yield offer_stop();
    after = keys.back();
    // The sweep has moved each row that is still there from its former key.
    std::vector<std::string> present_keys = keys;
    std::erase_if(present_keys, [&](const std::string& key) {
      return Position::decode(key).values.size() != table.shape.key.size();
    });
    const std::set<std::string> found = reader->existing(present_keys);
    std::erase_if(keys, [&](const std::string& key) { return found.contains(key); });

    Finds finds;
    std::size_t done = 0;
    for (std::optional<CopiedRow>& copied : table.store.copied_rows(keys, PageSize::most_bytes)) {
      if (std::ssize(finds.changes) == table.budget) break;
      finds.edit.drop_rows.push_back(keys[done++]);
      if (!copied || copied->json.empty()) continue;
      take_mark_of_old_row(*copied);
      copy.migration.apply(copied->json, {}, false, table.shape);
      drop_columns_from_text(copied->json, table.shape.excluded);
      // A poll that finishes a reset's work cannot tell that the row went before the reset.
      note_verdict(
          finds, table.spec,
          copy.is_renewal && table.is_reset ? CopyRules::Verdict::skipped : CopyRules::Verdict::fires,
          {.kind = EventKind::remove, .row = std::move(copied->json)});
    }
    if (done < keys.size()) after = keys[done - 1];
    co_yield finds;
  }
}

}  // namespace

bool CopyProgress::is_out_of_step(const WatchedTable& table) const {
  return stage != Stage::built || where_is_mixed || where != table.spec.where ||
         sweep_where != table.spec.where || refreshing_columns || has_other_columns(*this, table.shape);
}

Generator<Finds> sweep_copy(const WatchedTable& table, CopyProgress& copy, MustPause must_pause) {
  co_yield offer_stop();
  co_yield start_or_resume(table, copy);
  CopyRules rules = rules_of(table, copy);
  for (bool is_retry = false; copy.pass == CopyProgress::Pass::buckets; is_retry = true) {
    try {
      co_yield compare_buckets(table, copy, rules, must_pause);
      if (copy.pass == CopyProgress::Pass::buckets) co_return;
    } catch (const pg::Failure& failure) {
      // The earlier `where` may have been replaced just because it fails.
      const bool asked_earlier = copy.stage == CopyProgress::Stage::built && copy.where != table.spec.where;
      if (is_retry || !asked_earlier || !may_come_from_a_condition(failure)) throw;
      rules = CopyRules::where_unknown(written_since_sweep(table, copy));
    }
  }
  co_yield find_deleted_rows(table, copy);

  Finds end{.is_durable = copy.stage != CopyProgress::Stage::built};
  copy.record.end(table.reader.now());
  // A sweep that an older release began, or that has been through a rewind, has no start. A rewrite has moved
  // `unswept` past the start of one that was under way.
  const Uncommitted& writers = copy.record.last.writers;
  copy = {.columns = copy.columns,
          .column_types = copy.column_types,
          .definitions = copy.definitions,
          .key_types = copy.key_types,
          .lc_monetary = copy.lc_monetary,
          .where = copy.sweep_where,
          .sweep_where = copy.sweep_where,
          .record = copy.record,
          .unswept = writers.xmax != 0 && writers.xmax >= copy.unswept.xmax ? writers : copy.unswept,
          .last_bucket = copy.last_bucket};
  co_yield end;
}

}  // namespace rowcall
