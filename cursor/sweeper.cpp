#include "cursor/sweeper.hpp"

#include <limits>
#include <set>

#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::size_t buckets_per_transaction = 16;
constexpr int keys_per_lookup = 250;

bool still_runs(const Poll& poll, const std::string& where) {
  try {
    pg::read(poll.connection,
             pg::Sql("SELECT ") << condition_sql(where) << " FROM " << poll.spec.name << " LIMIT 0",
             access_for(poll.spec));
    return true;
  } catch (const pg::Failure& failure) {
    if (!failure.sqlstate().starts_with("42") && !failure.sqlstate().starts_with("22")) throw;
    return false;
  }
}

}  // namespace

Sweeper::Sweeper(const Poll& poll)
    : poll_(poll),
      progress_(*poll.progress.copy),
      reader_(poll.connection, poll.spec, poll.shape, poll.page_size, layout()) {}

bool Sweeper::is_needed_first(const Poll& poll) {
  const CopyProgress& copy = *poll.progress.copy;
  return copy.building || copy.where != poll.spec.where || copy.columns != names_of(poll.shape.columns);
}

RangeReader::Layout Sweeper::layout() {
  RangeReader::Layout layout{.order = identifiers_of(poll_.shape.key),
                             .is_unique = poll_.shape.key_is_unique,
                             .by_content = true,
                             .with_xmin = poll_.with_xmin};
  if (progress_.building) {
    silence_ = Silence::history;
    if (!progress_.fires_above) {
      layout.mark << "false";
    } else if (const Mark& base = *progress_.fires_above) {
      layout.mark << poll_.shape.cursor->name << " > " << pg::Param{base};
    } else {
      layout.mark << "true";
    }
  } else if (progress_.where != poll_.spec.where) {
    silence_ = still_runs(poll_, progress_.where) ? Silence::where_edited : Silence::where_lost;
    if (silence_ == Silence::where_edited) layout.mark = condition_sql(progress_.where);
  }
  return layout;
}

bool Sweeper::sweep() {
  // A sweep that began under another `where` has judged its first buckets by that one.
  if (!progress_.resume || (!progress_.building && progress_.sweep_where != poll_.spec.where)) {
    progress_.resume.emplace();
    progress_.settling = false;
    progress_.sweep_where = poll_.spec.where;
  }
  if (progress_.last_bucket == no_bucket) poll_.save({.put_buckets = {{.id = ++progress_.last_bucket}}});
  if (!progress_.settling && !compare_buckets()) return false;
  progress_.settling = true;
  if (!find_deleted_rows()) return false;

  const bool was_building = std::exchange(progress_.building, false);
  progress_.settling = false;
  progress_.resume.reset();
  progress_.where = progress_.sweep_where;
  progress_.columns = names_of(poll_.shape.columns);
  progress_.swept = now();
  poll_.save({.must_last = was_building});
  return true;
}

bool Sweeper::compare_buckets() {
  std::optional<Bucket> earlier;  // The last bucket, if it was unchanged.
  std::int64_t earlier_rows = 0;
  for (bool last = false; !last;) {
    if (!poll_.pace.allows_more()) return false;
    std::vector<Bucket> buckets;
    std::vector<RangeReader::Expectation> expected;
    for (Position next = *progress_.resume; !last && buckets.size() < buckets_per_transaction;) {
      const std::optional<Bucket> bucket = poll_.memory.bucket_after(next);
      if (!bucket) throw Damaged("a bucket is missing");
      expected.push_back({bucket->after, bucket->upto, Digest::of(poll_.memory.fingerprints_in(bucket->id))});
      buckets.push_back(*bucket);
      next = bucket->upto;
      last = next.values.empty();
    }

    const std::vector<bool> unchanged = reader_.verify(expected);
    for (std::size_t index = 0; index < buckets.size(); ++index) {
      Bucket& bucket = buckets[index];
      std::int64_t rows = expected[index].digest.count;
      if (!unchanged[index] && !read_bucket(bucket)) return false;
      const bool small = earlier && earlier_rows + rows <= static_cast<std::int64_t>(PageSize::most_rows / 2);
      if (unchanged[index] && small && join(*earlier, bucket)) rows += earlier_rows;
      earlier = unchanged[index] ? std::optional(bucket) : std::nullopt;
      earlier_rows = rows;
      progress_.resume = bucket.upto;
    }
  }
  return true;
}

// Deletes and paced polls leave small buckets, each of which would cost a statement in every sweep.
bool Sweeper::join(const Bucket& earlier, Bucket& later) {
  const std::int64_t bytes = poll_.memory.bytes_in(earlier.id) + poll_.memory.bytes_in(later.id);
  if (bytes > static_cast<std::int64_t>(PageSize::most_bytes)) return false;
  Step step{.drop_buckets = {later.after}, .move_buckets = {{later.id, earlier.id}}};
  later = {earlier.after, later.upto, earlier.id};
  step.put_buckets.push_back(later);
  progress_.resume = later.after;
  poll_.save(std::move(step));
  return true;
}

// Each page but the last becomes a bucket of its own.
bool Sweeper::read_bucket(const Bucket& bucket) {
  KnownRows known(poll_.memory.fingerprints_in(bucket.id));
  Position after = bucket.after;
  const bool silent = progress_.building && !progress_.fires_above;
  while (poll_.pace.allows_more()) {
    const Page page =
        reader_.read({after, bucket.upto}, known.all(), silent ? std::nullopt : poll_.pace.rows);
    const std::int64_t target = page.more() ? ++progress_.last_bucket : bucket.id;
    Step step;
    std::set<std::string> listed;
    for (int row = 0; row < page.size(); ++row) {
      if (!known.contains(page.fingerprint(row))) {
        compare_with_copy({reader_, page, row}, poll_.memory, target, silence_, step);
      } else if (page.more()) {
        step.move_rows.emplace_back(reader_.key_of(page, row), target);
      }
      if (!page.more()) listed.insert(reader_.key_of(page, row));
    }

    if (!page.more()) {
      for (auto& key : poll_.memory.keys_in(bucket.id, {}, std::numeric_limits<int>::max())) {
        if (!listed.contains(key)) step.move_rows.emplace_back(std::move(key), no_bucket);
      }
      poll_.save(std::move(step));
      return true;
    }
    const Position end = page.position(page.size() - 1);
    step.put_buckets = {{after, end, target}, {end, bucket.upto, bucket.id}};
    known.remove(page);
    progress_.resume = after = end;
    poll_.save(std::move(step));
  }
  return false;
}

bool Sweeper::find_deleted_rows() {
  for (std::string after;;) {
    const std::vector<std::string> keys = poll_.memory.keys_in(no_bucket, after, keys_per_lookup);
    if (keys.empty()) return true;
    if (!poll_.pace.allows_more()) return false;
    std::vector<Position> positions;
    positions.reserve(keys.size());
    for (const auto& key : keys) positions.push_back(Position::decode(key));
    std::set<std::string> found;
    for (const Position& position : reader_.existing(positions)) found.insert(position.encode());

    Step step;
    std::size_t bytes = 0;
    for (const auto& key : keys) {
      if (std::ssize(step.changes) == poll_.pace.rows || bytes > PageSize::most_bytes) break;
      after = key;
      if (found.contains(key)) continue;
      step.drop_rows.push_back(key);
      std::optional<CopiedRow> copied = poll_.memory.copied_row(key);
      if (!copied || copied->json.empty()) continue;
      bytes += copied->json.size();
      step.changes.push_back({.kind = EventKind::remove, .row = std::move(copied->json)});
    }
    poll_.save(std::move(step));
  }
}

}  // namespace rowcall
