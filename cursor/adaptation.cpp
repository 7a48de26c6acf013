#include "cursor/adaptation.hpp"

#include <fmt/format.h>

#include "core/event/row_diff.hpp"
#include "cursor/added_column.hpp"
#include "cursor/recount.hpp"
#include "cursor/table_start.hpp"

namespace rowcall {
namespace {

using Names = std::vector<std::string>;

Stopped other_value(std::string_view what, const std::string& before, const std::string& after) {
  const auto shown = [](const std::string& name) { return name.empty() ? "none" : '"' + name + '"'; };
  return stopped(fmt::format("its {} has changed from {} to {}", what, shown(before), shown(after)));
}

bool is_among(const Names& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool has_same_texts(const std::optional<std::vector<FormerColumn>>& columns) {
  return columns && std::ranges::all_of(
                        *columns, [](const FormerColumn& each) { return each.change() == TypeChange::none; });
}

std::vector<Column> columns_of(const std::vector<FormerColumn>& former) {
  std::vector<Column> columns;
  columns.reserve(former.size());
  for (const FormerColumn& each : former) columns.push_back(each.column);
  return columns;
}

// The witnesses say which types the columns had. A wider text has the same fingerprint.
bool has_retyped_stand_in(const TableShape& shape, const FormerSpans& spans, const ServerHistory& server) {
  for (std::size_t at = 0; at < server.hashed_types.size(); ++at) {
    const Column* column = find_column(shape.all_columns, server.hashed[at]);
    if (column == nullptr || !is_among(spans.hashed, server.hashed[at])) continue;
    const TypeChange change = FormerColumn{*column, server.hashed_types[at]}.change();
    if (change == TypeChange::other || (change == TypeChange::widened && column->kind != CursorKind::text))
      return true;
  }
  return false;
}

// Whether the statistics have counted no write since the start but the inserts above its highest key.
bool has_only_higher_keys(const WatchedTable& table, const CopyStart& start) {
  const std::optional<CountedWrites> now = start.counted ? table.reader.settled_counts() : std::nullopt;
  if (!now || now->updates != start.counted->updates) return false;
  const std::int64_t higher =
      table.shape.has_integer_key()
          ? table.reader.tally({row_test::Above{table.shape.key, Position::at(start.highest_key)}}).count({})
          : 0;
  return now->inserts - start.counted->inserts == higher;
}

// The former values were worked out on a guess, as of the zone in which times were converted. If that was
// wrong, no row is recognised, not even among those that the job has passed.
bool knows_first_rows(const WatchedTable& table, const Progress& progress, const OldRows& old_rows,
                      const Position& frontier) {
  Layout layout = SpanChain(table, {}, false).layout();
  old_rows.ask_in(layout);
  layout.is_silent = true;
  const int is_unpassed = static_cast<int>(layout.tests.size());
  const FormerSpans& former = progress.old_rows.former.back();
  layout.tests.emplace_back(
      row_test::Outside{former_columns(table.shape, former.order, former.types).value()[0],
                        Position::at(frontier.first_value())});
  const Page page = table.reader.ranges(layout)->read(progress.cursor ? progress.cursor->start() : Position(),
                                                      {}, {}, std::nullopt);
  bool has_passed_row = false;
  for (int row = 0; row < page.size(); ++row) {
    if (old_rows.contains(page, row)) return true;
    has_passed_row |= frontier.values.empty() || !page.passes(row, is_unpassed);
  }
  return !has_passed_row;
}

}  // namespace

Adaptation::Adaptation(const WatchedTable& table, Progress& progress, const Observation& seen)
    : table_(table), progress_(progress), seen_(seen), identity_(identity_of(table.shape, seen)) {
  const TableIdentity& saved = progress.identity;
  const bool was_renamed = saved.table_oid == identity_.table_oid &&
                           saved.database_oid == identity_.database_oid && saved.system == identity_.system;
  if (saved.table != identity_.table && !was_renamed)
    throw other_value("table", saved.table, identity_.table);
  require_cursor_or_key(table);
  follow_columns();
  saved_order_ = span_order(table.shape, progress.goes_by_copy());
  if (progress.goes_by_copy()) {
    plan_for_copy();
  } else {
    plan_for_spans();
  }
}

bool Adaptation::is_elsewhere() const {
  const TableIdentity& saved = progress_.identity;
  if (saved.system == identity_.system && saved.database_oid == identity_.database_oid) return false;
  return saved.database != identity_.database ||
         (saved.system != identity_.system && saved.database_setting != identity_.database_setting);
}

Stopped Adaptation::refusal_of_database() const {
  const TableIdentity& saved = progress_.identity;
  return saved.database != identity_.database
             ? other_value("database", saved.database, identity_.database)
             : other_value("database", saved.database_setting, identity_.database_setting);
}

bool Adaptation::has_other_cursor() const {
  return progress_.identity.cursor != identity_.cursor ||
         progress_.identity.cursor_type != identity_.cursor_type;
}

void Adaptation::follow_columns() {
  const TableShape& shape = table_.shape;
  progress_.unfollowed = {};
  lacks_numbers_ = progress_.columns.last_seen.numbers.empty();
  const ColumnChanges changes = progress_.columns.follow(shape.history->last_seen);
  progress_.columns.note_read(names_of(shape.columns));
  if (changes.is_empty()) return;
  const Naming& moved = changes.moved;
  const auto follow = [&](Names& names) {
    for (std::string& name : names) name = std::string(moved.name_now(name));
  };
  // A key is often widened by filling a new column, and giving it the old one's name. Spans can be read by
  // the old column for as long as that is there.
  const Names roles = names_of(cursor_then_key(shape));
  const auto follow_role = [&](std::string& name) {
    const std::string later = moved.name_now(name);
    const bool is_replaced =
        is_among(roles, name) && !is_among(roles, later) && (later.empty() || progress_.goes_by_copy());
    has_namesake_ |= is_replaced;
    if (!is_replaced && !later.empty()) name = later;
  };
  follow_role(progress_.identity.cursor);
  std::ranges::for_each(progress_.identity.key, follow_role);
  follow(progress_.server.hashed);
  if (progress_.cursor) {
    std::ranges::for_each(progress_.cursor->spans.order, follow_role);
    follow(progress_.cursor->spans.hashed);
  }
  for (FormerSpans& spans : progress_.old_rows.former) {
    std::ranges::for_each(spans.order, follow_role);
    follow(spans.hashed);
  }
  if (!progress_.copy) return;
  CopyProgress& copy = *progress_.copy;
  const Names copied = copy.columns;
  copy.migration.follow(moved, copied);
  follow(copy.columns);
  follow(copy.former_key);
  std::ranges::copy_if(changes.added, std::back_inserter(added_),
                       [&](const std::string& name) { return find_column(shape.columns, name) != nullptr; });
  if (copy.columns == copied && added_.empty()) return;
  copy.refreshing_columns = true;
  if (copy.stage != CopyProgress::Stage::from_spans) copy.resume.reset();
}

void Adaptation::plan_for_spans() {
  const TableShape& shape = table_.shape;
  const TableIdentity& saved = progress_.identity;
  const std::optional<CursorProgress>& cursor = progress_.cursor;
  former_ = cursor ? FormerSpans{cursor->spans.order, cursor->spans.types, cursor->spans.hashed,
                                 cursor->spans.oldest}
                   : FormerSpans{saved.key, progress_.sweep.key_types};
  const auto can_read = [&](const FormerSpans& spans) {
    return !spans.order.empty() && former_columns(shape, spans.order, spans.types) &&
           former_columns(shape, spans.hashed);
  };
  const auto order = former_columns(shape, former_.order, former_.types);
  const Layout layout = SpanChain(table_, cursor ? cursor->spans : SpanProgress(), false).layout();
  const bool is_retyped = has_retyped_stand_in(shape, former_, progress_.server);
  const bool is_same = !has_other_cursor() && !has_namesake_ && !is_retyped && has_same_texts(order) &&
                       former_.order == names_of(layout.order) && former_.hashed == names_of(layout.hashed);
  const bool can_go_on = std::ranges::all_of(progress_.old_rows.former, can_read);
  if (is_same && can_go_on) return;
  // A job that is listing its old rows, or gaining a copy, has only half of its record of what has fired.
  if (can_go_on && can_read(former_) && !is_retyped && !progress_.is_starting && !progress_.copy) {
    need_ = Need::new_spans;
    saved_order_ = columns_of(*order);
    return;
  }
  if (cursor && !has_other_cursor() && progress_.old_rows.is_empty() && !progress_.copy) {
    // Before the job watches, CursorScan only lists the newest rows once more.
    if (!progress_.is_starting && !former_.order.empty()) need_ = Need::recount;
    return;
  }
  if (saved.cursor != identity_.cursor) throw other_value("cursor", saved.cursor, identity_.cursor);
  if (has_other_cursor()) throw other_value("cursor's type", saved.cursor_type, identity_.cursor_type);
  throw stopped(fmt::format("the key of {} has changed, so its new rows cannot be told from the old ones",
                            table_.spec.name.text()));
}

void Adaptation::plan_for_copy() {
  const TableIdentity& saved = progress_.identity;
  const CopyProgress& copy = *progress_.copy;
  const bool has_other_key = saved.key != identity_.key;
  if (copy.former_key.empty()) {
    former_ = {saved.key, copy.key_types};
    const auto key = former_columns(table_.shape, former_.order, former_.types);
    const auto is_in_key = [&](const std::string& name) { return is_among(identity_.key, name); };
    // Under any other new key, one row's former key could be another's present one.
    const auto is_uuid_for_number = [](const FormerColumn& former, const Column& present) {
      return (former.was_integer() && present.has_type("uuid")) ||
             (former.type == "uuid" && present.kind == CursorKind::integer);
    };
    const std::vector<Column>& present = table_.shape.key;
    const bool can_be_rekeyed =
        has_other_key ? (saved.key.size() < present.size() && std::ranges::all_of(saved.key, is_in_key)) ||
                            (key && std::ranges::equal(*key, present, is_uuid_for_number))
                      : !has_same_texts(key);
    if (!key || !can_be_rekeyed) former_ = {};
  }
  // A job that no longer wants its copy can do without a last sweep, if its cursor stays.
  const bool can_drop_copy = !table_.spec.keeps_copy && progress_.cursor && !has_other_cursor();
  if (has_other_key && former_.order.empty() && !can_drop_copy) {
    throw stopped(fmt::format("the key of {} has changed, so its rows cannot be matched with their copy",
                              table_.spec.name.text()));
  }
  const bool fires_from_value =
      copy.fires_above && *copy.fires_above && (!copy.start || copy.start->top != *copy.fires_above);
  if (saved.cursor != identity_.cursor && fires_from_value)
    throw other_value("cursor", saved.cursor, identity_.cursor);
  const std::optional<CursorProgress>& cursor = progress_.cursor;
  const bool has_other_order = cursor && !cursor->spans.types.empty() && cursor->spans.by_content &&
                               cursor->spans.types != types_of(span_order(table_.shape, true));
  if (has_other_key || has_other_cursor() || has_other_order || has_namesake_ || !former_.order.empty())
    need_ = Need::new_cursor_or_key_of_copy;
  if (need_ == Need::nothing) return;
  progress_.server.witnesses.clear();
  progress_.server.first_row.reset();
}

CursorEdit Adaptation::apply() {
  CursorEdit edit;
  if (progress_.copy) {
    bridge_rewrite_under_first_copy();
    note_added_columns();
    // In a table that was filled anew, every row looks written.
    const TableIdentity& saved = progress_.identity;
    if (saved.system != identity_.system || saved.table_oid != identity_.table_oid ||
        (saved.files != 0 && saved.files != identity_.files))
      progress_.copy->unswept = seen_.writers;
  }
  if (need_ == Need::new_spans) {
    edit = begin_new_spans();
  } else if (need_ == Need::recount) {
    edit = recount_spans();
  } else if (need_ == Need::new_cursor_or_key_of_copy) {
    edit = adapt_copy();
  } else if (!former_.order.empty() &&
             has_same_texts(former_columns(table_.shape, former_.order, former_.types))) {
    (progress_.cursor ? progress_.cursor->spans.types : progress_.sweep.key_types) =
        types_of(columns_of(former_columns(table_.shape, former_.order).value()));
  }
  progress_.identity = identity_;
  return edit;
}

// A first copy tells the rows that were written after its start by their xmin, and a rewrite gives all a new
// one.
void Adaptation::bridge_rewrite_under_first_copy() {
  const TableIdentity& saved = progress_.identity;
  const CopyProgress& copy = *progress_.copy;
  const bool is_other_system = saved.system != identity_.system;
  const bool fires_all = copy.fires_above && !*copy.fires_above;
  if (!copy.start || fires_all || copy.start->writers.xmax == 0 || !table_.shape.has_xmin ||
      (copy.resume && copy.pass == CopyProgress::Pass::deletes) ||
      (!is_other_system && saved.table_oid == identity_.table_oid &&
       (saved.files == 0 || saved.files == identity_.files)))
    return;
  // pg_upgrade keeps the oid and the transactions' ids.
  const bool has_same_ids =
      saved.table_oid == identity_.table_oid && seen_.server.xmax >= copy.start->writers.xmax;
  if (has_same_ids ? !has_rewritten_rows(table_, copy.start->writers)
                   : !table_.reader.lowest_passing(table_.shape.key[0], row_test::Meets()))
    return;
  if (has_same_ids && has_only_higher_keys(table_, *copy.start)) {
    progress_.copy->start->writers = {table_.reader.definers().ids.at(0) + 1};
    return;
  }
  throw stopped(fmt::format(
      "{} was rewritten before its first copy was complete, so the rows that were written meanwhile "
      "cannot be told from the others",
      table_.spec.name.text()));
}

void Adaptation::note_added_columns() {
  const TableShape& shape = table_.shape;
  const TableIdentity& saved = progress_.identity;
  RowMigration& migration = progress_.copy->migration;
  const bool is_new_table = saved.table_oid != identity_.table_oid || saved.system != identity_.system;
  using enum TableSince::Kind;
  const TableSince since{is_new_table                                         ? made_anew
                         : saved.files != identity_.files && saved.files != 0 ? rewritten
                                                                              : same,
                         saved.system == identity_.system ? progress_.server.xmax : 0};
  // A further rewrite, before the copy has followed the last migration, is no write of a row either.
  if (migration.later_writers && !is_new_table && saved.files != identity_.files) {
    for (const std::int64_t id : table_.reader.definers().ids) {
      if (std::ranges::count(migration.rewriters, id) == 0) migration.rewriters.push_back(id);
    }
  }
  for (const std::string& name : added_) {
    const Column& column = *find_column(shape.columns, name);
    // Without the columns' numbers, only its age tells a new column from one that the job has begun to read.
    if (lacks_numbers_ && !is_new_table && shape.is_stored() &&
        !Uncommitted{since.xmax}.includes(table_.reader.definers().of_columns.at(name)))
      continue;
    FirstValue first = table_.reader.first_value(column, since);
    const bool has_lost_name = is_among(migration.moved.then, name);
    if (has_lost_name && migration.moved.name_now(name).empty() &&
        AddedColumn(table_, name).has_values_of_namesake(first)) {
      migration.take_back_drop(name);
      continue;
    }
    if (first.is_guess) {
      const auto judged =
          AddedColumn(table_, name)
              .judge(first, is_new_table ? std::nullopt : progress_.copy->record.last.counted);
      first = judged.first;
      if (judged.is_in_doubt) progress_.doubted_columns.push_back(name);
    }
    migration.added.push_back({name, first, is_new_table || lacks_numbers_ || has_lost_name});
    if ((first.json && !first.is_guess) || !shape.has_xmin || migration.later_writers) continue;
    // A new table was filled at some time before the last of its definitions, such as its name or its index.
    Definers definers = table_.reader.definers();
    migration.later_writers = {(is_new_table ? definers.ids.at(0) : definers.of_columns.at(name)) + 1};
    migration.rewriters = std::move(definers.ids);
  }
}

CursorEdit Adaptation::begin_new_spans() {
  const Position frontier = progress_.cursor ? progress_.cursor->spans.frontier : Position();
  const bool is_guess =
      (has_namesake_ || !has_same_texts(former_columns(table_.shape, former_.order, former_.types))) &&
      table_.store.rows_in_spans() > 0;
  if (const std::optional<FoldedProgress>& folded = progress_.sweep.folded) {
    former_.folded = folded->unswept_since();
    if (progress_.identity.key != identity_.key || is_guess) former_.folded->highest_key.reset();
  }
  OldRows old_rows(table_, progress_.old_rows);
  old_rows.add(former_, frontier);
  progress_.old_rows.former.push_back(former_);
  CursorEdit edit = old_rows.shelve();
  start_among_old_rows(table_, progress_, old_rows, seen_.maximum.value, edit);
  // The rows below the new spans were all folded, and may not have been swept for a while.
  if (former_.folded && progress_.cursor && progress_.cursor->base)
    progress_.sweep.folded = FoldedSpans::with_gap(table_, progress_.cursor->spans.oldest, *former_.folded);
  if (is_guess && !knows_first_rows(table_, progress_, old_rows, frontier)) {
    throw stopped(
        fmt::format("the values in the cursor or key of {} have changed, so its new rows cannot be told from "
                    "the old ones",
                    table_.spec.name.text()));
  }
  forget_order();
  return edit;
}

CursorEdit Adaptation::recount_spans() {
  const std::optional<OldRowsProgress> old_rows = recount_taken_rows(table_, progress_);
  if (!old_rows) {
    throw stopped(
        fmt::format("the columns that identify a row of {} have changed, and so has the number of its "
                    "rows, so the new ones cannot be told from the old",
                    table_.spec.name.text()));
  }
  forget_order();
  return start_after_bound(table_, progress_, *old_rows, seen_.maximum.value);
}

void Adaptation::forget_order() {
  progress_.server.witnesses.clear();
  progress_.server.first_row.reset();
  progress_.server.hashed_types.clear();
  progress_.evidence = {progress_.evidence.storage};
  progress_.late = {};
}

// The cursor starts afresh, and a sweep makes up for it.
CursorEdit Adaptation::adapt_copy() {
  CopyProgress& copy = *progress_.copy;
  if (former_.order.empty() && progress_.identity.key != identity_.key) {
    progress_.copy.reset();
    return {.forget_copy = true};
  }
  if (!former_.order.empty()) {
    copy.former_key = former_.order;
    copy.former_key_types = former_.types;
  }
  if (progress_.identity.cursor != identity_.cursor) {
    if (copy.fires_above && *copy.fires_above) copy.fires_above.reset();
    if (copy.start) copy.start->top = seen_.maximum.value;
  }
  progress_.evidence = {progress_.evidence.storage};
  progress_.sweep = {};
  return restart_cursor_of_copy(table_, progress_, seen_.maximum.value);
}

bool adapts_unchanged(const WatchedTable& table, Progress& progress, const Observation& seen) try {
  if (progress.identity.table.empty() || progress.is_starting || !progress.old_rows.is_empty()) return false;
  Adaptation adaptation(table, progress, seen);
  // A copy does not depend on its cursor.
  if (adaptation.is_elsewhere() || (!adaptation.keeps_layout() && !progress.goes_by_copy())) return false;
  adaptation.apply();
  return true;
} catch (const Stopped&) {
  return false;
} catch (const PutOff&) {
  return false;
}

bool is_being_restored(const WatchedTable& table, const TableIdentity& saved) {
  const TableShape& shape = table.shape;
  return saved.has_unique_index && !shape.key_is_unique && !shape.cursor_is_unique &&
         saved.table_oid != shape.oid && saved.table == shape.full_name &&
         table.reader.count_rows(shape.all_columns[0], {}, {}, 1) == 0;
}

bool has_copied_rows(const WatchedTable& table) {
  constexpr int most_rows = 50;
  const auto rows = first_rows_and_copies(table, most_rows);
  int same = 0;
  for (const auto& [present, copied] : rows) {
    same += static_cast<int>(copied && copied->json.empty() == present.empty() &&
                             (present.empty() || changed_columns_in_text(copied->json, present).empty()));
  }
  if (!rows.empty()) return 2 * same >= std::ssize(rows);
  const std::vector<Bucket> buckets = table.store.buckets_after({}, ranges_per_page);
  return std::ranges::all_of(buckets, [](const Bucket& bucket) { return bucket.digest.count == 0; });
}

}  // namespace rowcall
