#include "cursor/compare/sweeper.hpp"

#include <array>
#include <deque>
#include <set>

#include "core/event/row_diff.hpp"
#include "cursor/read/row_sql.hpp"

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
  if (after.values.empty()) return pg::Sql() << shape.cursor->name << " IS NOT NULL";
  return compare_sql(*shape.cursor, after.before ? pg::Literal(">=") : pg::Literal(">"), after.values[0]);
}

// An older state file holds no types, which count as unchanged.
bool has_other_types(const std::vector<std::string>& saved, const std::vector<Column>& columns) {
  return !saved.empty() && saved != types_of(columns);
}

bool has_other_columns(const CopyProgress& copy, const TableShape& shape) {
  return copy.columns != names_of(shape.columns) || has_other_types(copy.column_types, shape.columns);
}

// Under another type or collation of the key the buckets' bounds are out of order, and may not even be values
// of it. So all buckets become one, which the sweep then splits as it reads.
Generator<Batch> merge_all_buckets(PollContext& poll, CopyProgress& copy) {
  copy.refreshing_columns = true;
  copy.resume.reset();
  while (true) {
    std::vector<Bucket> buckets = poll.store.buckets_after({}, buckets_per_page);
    if (buckets.size() < 2) co_return;
    buckets[0].upto = buckets.back().upto;
    poll.edit.put_buckets.push_back(buckets[0]);
    for (const Bucket& later : std::span(buckets).subspan(1))
      poll.edit.merge_buckets.emplace_back(later.id, buckets[0].id);
    co_yield poll.offer_stop();
  }
}

// An unfinished sweep has judged its first buckets by the `where` and the columns that it began under.
void start_or_resume(PollContext& poll, CopyProgress& copy) {
  const bool other_where = copy.sweep_where != poll.spec.where;
  const bool other_columns = has_other_columns(copy, poll.shape);
  copy.where_is_mixed |= other_where && copy.sweep_where != copy.where;
  copy.refreshing_columns |= other_columns;
  copy.sweep_where = poll.spec.where;
  copy.columns = names_of(poll.shape.columns);
  copy.column_types = types_of(poll.shape.columns);
  copy.key_types = types_of(poll.shape.key);
  if (!copy.resume || other_where || other_columns) {
    copy.resume.emplace();
    copy.finding_deletes = false;
  }
  if (copy.last_bucket == no_bucket) poll.edit.put_buckets.push_back({.id = ++copy.last_bucket});
}

RangeReader reader_for(PollContext& poll, CompareMode mode) {
  RangeReader::Layout layout{.order = identifiers_of(poll.shape.key),
                             .is_unique = poll.shape.key_is_unique,
                             .by_content = true,
                             .with_xmin = poll.with_xmin};
  if (mode == CompareMode::where_edited) layout.flag = condition_sql(poll.progress.copy->where);
  if (mode == CompareMode::first_copy) layout.flag = fires_when_copied(*poll.progress.copy, poll.shape);
  return {poll.connection, poll.spec, poll.shape, poll.page_size, std::move(layout)};
}

// This is committed with the bucket's last page: to read that again would keep silent about real changes.
void finish_bucket(CopyProgress& copy, const Bucket& bucket) {
  copy.resume = bucket.upto;
  copy.finding_deletes = bucket.upto.values.empty();
}

// A bucket that is to be read, with the fingerprints of its copied rows.
struct BucketToRead {
  Bucket bucket;
  KnownRows known;
  Digest found;  // This is of the rows that have been read so far.
};

// Each page but the last becomes a bucket of its own. The server reads `next`, if there is one, while the
// caller commits the last page.
Generator<Batch> read_bucket(PollContext& poll, RangeReader& reader, CompareMode mode, BucketToRead& reading,
                             const BucketToRead* next) {
  const Bucket& bucket = reading.bucket;
  KnownRows& known = reading.known;
  CursorEdit& edit = poll.edit;
  Position after = bucket.after;
  for (bool is_last = false; !is_last;) {
    co_yield poll.offer_stop();
    const Page page = reader.read(after, bucket.upto, known.all(), std::nullopt);
    if (next != nullptr && !page.more() && !poll.budget.rows)
      reader.expect(next->bucket.after, next->bucket.upto, next->known.all());
    const int used = poll.compare_with_copy(reader, page, known, mode, bucket.id);
    reading.found.count += used;
    for (int row = 0; row < used; ++row)
      reading.found.sum += static_cast<std::uint64_t>(page.fingerprint(row));
    is_last = used == page.size() && !page.more();
    if (is_last) {
      auto& kept = edit.trim_buckets.emplace_back(bucket.id, std::vector<std::string>()).second;
      kept.reserve(used);
      for (int row = 0; row < used; ++row) kept.push_back(reader.key_of(page, row));
      finish_bucket(*poll.progress.copy, bucket);
    } else {
      const std::int64_t target = ++poll.progress.copy->last_bucket;
      edit.move_rows.clear();
      // The rewritten rows are in the page's order, and all the others are moved.
      auto rewritten = edit.put_rows.begin();
      for (int row = 0; row < used; ++row) {
        std::string key = reader.key_of(page, row);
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
      poll.progress.copy->resume = after = end;
    }
    co_yield poll.commit();
  }
}

Generator<Batch> compare_buckets(PollContext& poll, CopyProgress& copy, CompareMode mode) {
  RangeReader reader = reader_for(poll, mode);
  std::optional<Bucket> earlier;  // This is the bucket before, if it was unchanged.
  // After a page of buckets that have all changed, the next is read without asking for its digests, which
  // would make the server hash every row twice.
  for (bool expects_changes = false;;) {
    const std::vector<Bucket> buckets = poll.store.buckets_after(*copy.resume, buckets_per_page);
    if (buckets.empty()) throw Damaged("a bucket is missing");
    // A fingerprint covers the text of values, so it does not show that a column has another name or type.
    const std::vector<Bucket> changed =
        copy.refreshing_columns || expects_changes ? buckets : reader.differing(buckets);
    std::vector<Fingerprints> copied(changed.size());
    if (!copy.refreshing_columns) copied = poll.store.fingerprints_of(changed);
    std::deque<BucketToRead> unread;
    for (std::size_t index = 0; index < changed.size(); ++index)
      unread.push_back({changed[index], KnownRows(std::move(copied[index]))});

    expects_changes = changed.size() == buckets.size();
    for (const Bucket& bucket : buckets) {
      if (!unread.empty() && unread[0].bucket.id == bucket.id) {
        co_yield read_bucket(poll, reader, mode, unread[0], unread.size() > 1 ? &unread[1] : nullptr);
        expects_changes = expects_changes && unread[0].found != bucket.digest;
        unread.pop_front();
        earlier.reset();
      } else if (earlier && fit_one_bucket(*earlier, bucket)) {
        earlier->upto = bucket.upto;
        earlier->digest.count += bucket.digest.count;
        earlier->bytes += bucket.bytes;
        poll.edit.put_buckets.push_back(*earlier);
        poll.edit.merge_buckets.emplace_back(bucket.id, earlier->id);
      } else {
        earlier = bucket;
      }
      finish_bucket(copy, bucket);
    }
    if (copy.finding_deletes) co_return;
    co_yield poll.offer_stop();
  }
}

Generator<Batch> find_deleted_rows(PollContext& poll) {
  RangeReader reader = reader_for(poll, CompareMode::normal);
  for (std::string after;;) {
    std::vector<std::string> keys = poll.store.keys_without_bucket(after, keys_per_lookup);
    if (keys.empty()) co_return;
    co_yield poll.offer_stop();
    after = keys.back();
    const std::set<std::string> found = reader.existing(keys);
    std::erase_if(keys, [&](const std::string& key) { return found.contains(key); });

    std::size_t done = 0;
    for (std::optional<CopiedRow>& copied : poll.store.copied_rows(keys, PageSize::most_bytes)) {
      if (std::ssize(poll.batch.changes) == poll.budget.rows) break;
      poll.edit.drop_rows.push_back(keys[done++]);
      if (!copied || copied->json.empty()) continue;
      drop_columns_from_text(copied->json, poll.spec.excluded_columns);
      poll.batch.changes.push_back({.kind = EventKind::remove, .row = std::move(copied->json)});
    }
    if (done < keys.size()) after = keys[done - 1];
    co_yield poll.commit();
  }
}

}  // namespace

bool is_copy_out_of_step(const PollContext& poll) {
  const CopyProgress& copy = *poll.progress.copy;
  return copy.building || copy.where_is_mixed || copy.where != poll.spec.where ||
         copy.sweep_where != poll.spec.where || copy.refreshing_columns ||
         has_other_columns(copy, poll.shape);
}

Generator<Batch> sweep(PollContext& poll) {
  CopyProgress& copy = *poll.progress.copy;
  co_yield poll.offer_stop();
  if (has_other_types(copy.key_types, poll.shape.key)) co_yield merge_all_buckets(poll, copy);
  start_or_resume(poll, copy);
  if (!poll.edit.is_empty()) co_yield poll.commit();
  CompareMode mode = copy.building                   ? CompareMode::first_copy
                     : copy.where_is_mixed           ? CompareMode::where_unknown
                     : copy.where != poll.spec.where ? CompareMode::where_edited
                                                     : CompareMode::normal;
  while (!copy.finding_deletes) {
    try {
      co_yield compare_buckets(poll, copy, mode);
    } catch (const pg::Failure& failure) {
      // The earlier `where` may have been replaced just because it fails.
      if (mode != CompareMode::where_edited || !may_come_from_a_condition(failure)) throw;
      mode = CompareMode::where_unknown;
    }
  }
  co_yield find_deleted_rows(poll);

  poll.must_last = std::exchange(copy.building, false);
  copy.refreshing_columns = copy.where_is_mixed = copy.finding_deletes = false;
  copy.resume = copy.unsettled_after = std::nullopt;
  copy.where = copy.sweep_where;
  copy.swept = now();
  co_yield poll.commit();
}

}  // namespace rowcall
