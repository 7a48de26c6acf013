#include "cursor/sweeper.hpp"

#include <array>
#include <set>

#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

constexpr int buckets_per_page = 16;
constexpr int keys_per_lookup = 250;

// Other failures come from the connection or the server.
bool may_come_from_a_condition(const pg::Failure& failure) {
  constexpr std::array classes{"21", "22", "2F", "38", "39", "3F", "42", "P0"};
  return std::ranges::any_of(classes, [&](const char* code) { return failure.sqlstate().starts_with(code); });
}

// Deletes and paced polls leave small buckets, each of which would cost a statement in every sweep.
bool fit_one_bucket(const Bucket& earlier, const Bucket& later) {
  return std::cmp_less_equal(earlier.digest.count + later.digest.count, PageSize::most_rows / 2) &&
         std::cmp_less_equal(earlier.bytes + later.bytes, PageSize::most_bytes);
}

// Gives the condition under which a row fires as an insert when the first sweep copies it.
pg::Sql fires_when_copied(const CopyProgress& copy, const TableShape& shape) {
  if (!copy.unsettled_after && !copy.fires_above) return pg::Sql("false");
  const Position after = copy.unsettled_after ? *copy.unsettled_after : Position::at(*copy.fires_above);
  if (after.values.empty() && !copy.unsettled_after) return pg::Sql("true");
  pg::Sql sql = pg::Sql() << shape.cursor->name;
  if (after.values.empty()) return sql << " IS NOT NULL";
  return sql << (after.before ? pg::Sql(" >= ") : pg::Sql(" > ")) << pg::Param{after.values[0]};
}

}  // namespace

bool Sweeper::is_needed_first() const {
  return progress_.building || progress_.where_is_mixed || progress_.where != poll_.spec.where ||
         progress_.sweep_where != poll_.spec.where || progress_.refreshing_columns ||
         progress_.columns != names_of(poll_.shape.columns);
}

// An unfinished sweep has judged its first buckets by the `where` and the columns that it began under.
void Sweeper::start_or_resume() {
  const bool other_where = progress_.sweep_where != poll_.spec.where;
  const bool other_columns = progress_.columns != names_of(poll_.shape.columns);
  progress_.where_is_mixed |= other_where && progress_.sweep_where != progress_.where;
  progress_.refreshing_columns |= other_columns;
  progress_.sweep_where = poll_.spec.where;
  progress_.columns = names_of(poll_.shape.columns);
  if (!progress_.resume || other_where || other_columns) {
    progress_.resume.emplace();
    progress_.finding_deletes = false;
  }
  if (progress_.last_bucket == no_bucket) poll_.edit.put_buckets.push_back({.id = ++progress_.last_bucket});
  set_mode(progress_.building                    ? CompareMode::first_copy
           : progress_.where_is_mixed            ? CompareMode::where_unknown
           : progress_.where != poll_.spec.where ? CompareMode::where_edited
                                                 : CompareMode::normal);
}

void Sweeper::set_mode(CompareMode mode) {
  RangeReader::Layout layout{.order = identifiers_of(poll_.shape.key),
                             .is_unique = poll_.shape.key_is_unique,
                             .by_content = true,
                             .with_xmin = poll_.with_xmin};
  if (mode == CompareMode::where_edited) layout.flag = condition_sql(progress_.where);
  if (mode == CompareMode::first_copy) layout.flag = fires_when_copied(progress_, poll_.shape);
  mode_ = mode;
  reader_.emplace(poll_.connection, poll_.spec, poll_.shape, poll_.page_size, std::move(layout));
}

Generator<Batch> Sweeper::sweep() {
  co_yield poll_.offer_stop();
  start_or_resume();
  if (!poll_.edit.is_empty()) co_yield poll_.commit();
  while (!progress_.finding_deletes) {
    try {
      co_yield compare_buckets();
    } catch (const pg::Failure& failure) {
      // The earlier `where` may have been replaced just because it fails.
      if (mode_ != CompareMode::where_edited || !may_come_from_a_condition(failure)) throw;
      set_mode(CompareMode::where_unknown);
    }
  }
  co_yield find_deleted_rows();

  poll_.must_last = progress_.building;
  progress_ = {.columns = progress_.columns,
               .where = progress_.sweep_where,
               .building = false,
               .sweep_where = progress_.sweep_where,
               .swept = now(),
               .last_bucket = progress_.last_bucket};
  co_yield poll_.commit();
}

Generator<Batch> Sweeper::compare_buckets() {
  std::optional<Bucket> earlier;  // This is the bucket before, if it was unchanged.
  while (true) {
    const std::vector<Bucket> buckets = poll_.store.buckets_after(*progress_.resume, buckets_per_page);
    if (buckets.empty()) throw Damaged("a bucket is missing");
    // A fingerprint covers values and not names, so it does not show that a column was renamed or replaced.
    const std::vector<Bucket> changed = progress_.refreshing_columns ? buckets : reader_->differing(buckets);
    std::vector<Fingerprints> copied(changed.size());
    if (!progress_.refreshing_columns) copied = poll_.store.fingerprints_of(changed);

    std::size_t next_changed = 0;
    for (const Bucket& bucket : buckets) {
      if (next_changed < changed.size() && changed[next_changed].id == bucket.id) {
        co_yield read_bucket(bucket, copied[next_changed]);
        ++next_changed;
        earlier.reset();
      } else if (earlier && fit_one_bucket(*earlier, bucket)) {
        earlier->upto = bucket.upto;
        earlier->digest.count += bucket.digest.count;
        earlier->bytes += bucket.bytes;
        poll_.edit.put_buckets.push_back(*earlier);
        poll_.edit.merge_buckets.emplace_back(bucket.id, earlier->id);
      } else {
        earlier = bucket;
      }
      finish_bucket(bucket);
    }
    if (progress_.finding_deletes) co_return;
    co_yield poll_.offer_stop();
  }
}

// This is committed with the bucket's last page: to read that again would keep silent about real changes.
void Sweeper::finish_bucket(const Bucket& bucket) {
  progress_.resume = bucket.upto;
  progress_.finding_deletes = bucket.upto.values.empty();
}

// Each page but the last becomes a bucket of its own.
Generator<Batch> Sweeper::read_bucket(const Bucket& bucket, Fingerprints& copied) {
  KnownRows known(std::move(copied));
  CursorEdit& edit = poll_.edit;
  Position after = bucket.after;
  for (bool is_last = false; !is_last;) {
    co_yield poll_.offer_stop();
    const Page page = reader_->read(after, bucket.upto, known.all(), std::nullopt);
    const int used = poll_.compare_with_copy(*reader_, page, known, mode_, bucket.id);
    is_last = used == page.size() && !page.more();
    if (is_last) {
      auto& kept = edit.trim_buckets.emplace_back(bucket.id, std::vector<std::string>()).second;
      for (int row = 0; row < used; ++row) kept.push_back(reader_->key_of(page, row));
      finish_bucket(bucket);
    } else {
      const std::int64_t target = ++progress_.last_bucket;
      edit.move_rows.clear();
      // The rewritten rows are in the page's order, and all the others are moved.
      auto rewritten = edit.put_rows.begin();
      for (int row = 0; row < used; ++row) {
        std::string key = reader_->key_of(page, row);
        if (rewritten != edit.put_rows.end() && rewritten->key == key) {
          (rewritten++)->bucket = target;
        } else {
          edit.move_rows.emplace_back(std::move(key), target);
        }
      }
      const Position end = page.position(used - 1);
      edit.put_buckets.push_back({after, end, target});
      edit.put_buckets.push_back({end, bucket.upto, bucket.id});
      known.remove(page);
      progress_.resume = after = end;
    }
    co_yield poll_.commit();
  }
}

Generator<Batch> Sweeper::find_deleted_rows() {
  for (std::string after;;) {
    std::vector<std::string> keys = poll_.store.keys_without_bucket(after, keys_per_lookup);
    if (keys.empty()) co_return;
    co_yield poll_.offer_stop();
    after = keys.back();
    const std::set<std::string> found = reader_->existing(keys);
    std::erase_if(keys, [&](const std::string& key) { return found.contains(key); });

    std::size_t done = 0;
    for (std::optional<CopiedRow>& copied : poll_.store.copied_rows(keys, PageSize::most_bytes)) {
      if (std::ssize(poll_.batch.changes) == poll_.budget.rows) break;
      poll_.edit.drop_rows.push_back(keys[done++]);
      if (!copied || copied->json.empty()) continue;
      poll_.batch.changes.push_back({.kind = EventKind::remove, .row = std::move(copied->json)});
    }
    if (done < keys.size()) after = keys[done - 1];
    co_yield poll_.commit();
  }
}

}  // namespace rowcall
