#include "cursor/sweeper.hpp"

#include <algorithm>
#include <array>
#include <future>
#include <limits>
#include <set>

#include "cursor/row_sql.hpp"

namespace rowcall {
namespace {

constexpr std::size_t buckets_per_transaction = 16;
constexpr int keys_per_lookup = 250;

// Saved as the copy's `where` when its buckets were judged by different ones. No job's is blank.
constexpr std::string_view mixed_where = " ";

// Saved as the copy's columns while a sweep brings it to those of this shape. No column is unnamed.
std::vector<std::string> on_the_way_to(const TableShape& shape) {
  std::vector<std::string> names = names_of(shape.columns);
  names.emplace_back();
  return names;
}

// As opposed to a fault of the connection or the server.
bool may_come_from_a_condition(const pg::Failure& failure) {
  constexpr std::array classes{"21", "22", "2F", "38", "39", "3F", "42", "P0"};
  return std::ranges::any_of(classes, [&](const char* code) { return failure.sqlstate().starts_with(code); });
}

}  // namespace

Sweeper::Sweeper(const Poll& poll) : poll_(poll), progress_(*poll.progress.copy) {}

bool Sweeper::is_needed_first(const Poll& poll) {
  const CopyProgress& copy = *poll.progress.copy;
  return copy.building || copy.where != poll.spec.where || copy.sweep_where != poll.spec.where ||
         copy.columns != names_of(poll.shape.columns);
}

// An unfinished sweep has judged its first buckets by the `where` and the columns that it began under.
void Sweeper::start_or_resume() {
  const bool other_where = progress_.sweep_where != poll_.spec.where;
  if (other_where && progress_.sweep_where != progress_.where) progress_.where = std::string(mixed_where);
  // A fingerprint covers values and not names, so it does not show that a column was renamed or replaced.
  reads_every_row_ = progress_.columns != names_of(poll_.shape.columns);
  const bool other_columns = reads_every_row_ && progress_.columns != on_the_way_to(poll_.shape);
  if (other_columns) progress_.columns = on_the_way_to(poll_.shape);

  if (!progress_.resume || other_where || other_columns) {
    progress_.resume.emplace();
    progress_.settling = false;
    progress_.sweep_where = poll_.spec.where;
  }
  if (progress_.last_bucket == no_bucket) poll_.save({.put_buckets = {{.id = ++progress_.last_bucket}}});
}

Silence Sweeper::silence_needed() const {
  if (progress_.building) return Silence::history;
  if (progress_.where == mixed_where) return Silence::where_lost;
  return progress_.where == poll_.spec.where ? Silence::none : Silence::where_edited;
}

void Sweeper::read_with(Silence silence) {
  RangeReader::Layout layout{.order = identifiers_of(poll_.shape.key),
                             .is_unique = poll_.shape.key_is_unique,
                             .by_content = true,
                             .with_xmin = poll_.with_xmin};
  if (silence == Silence::where_edited) {
    layout.mark = condition_sql(progress_.where);
  } else if (silence == Silence::history) {
    if (!progress_.fires_above) {
      layout.mark << "false";
    } else if (const Mark& base = *progress_.fires_above) {
      layout.mark << poll_.shape.cursor->name << " > " << pg::Param{base};
    } else {
      layout.mark << "true";
    }
  }
  silence_ = silence;
  reader_.emplace(poll_.connection, poll_.spec, poll_.shape, poll_.page_size, std::move(layout));
}

bool Sweeper::sweep() {
  start_or_resume();
  read_with(silence_needed());
  try {
    if (!progress_.settling && !compare_buckets()) return false;
  } catch (const pg::Failure& failure) {
    // The earlier `where` may have been replaced just because it fails.
    if (silence_ != Silence::where_edited || !may_come_from_a_condition(failure)) throw;
    read_with(Silence::where_lost);
    if (!compare_buckets()) return false;
  }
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

Sweeper::Batch Sweeper::batch_after(Position after) const {
  Batch batch;
  do {
    const std::optional<Bucket> bucket = poll_.memory.bucket_after(after);
    if (!bucket) throw Damaged("a bucket is missing");
    batch.expected.push_back(
        {bucket->after, bucket->upto, Digest::of(poll_.memory.fingerprints_in(bucket->id))});
    batch.buckets.push_back(*bucket);
    after = bucket->upto;
  } while (!after.values.empty() && batch.buckets.size() < buckets_per_transaction);
  return batch;
}

bool Sweeper::compare_buckets() {
  std::optional<Bucket> earlier;  // The last bucket, if it was unchanged.
  std::int64_t earlier_rows = 0;
  for (Batch next = batch_after(*progress_.resume); !next.buckets.empty();) {
    if (!poll_.pace.allows_more()) return false;
    Batch batch = std::exchange(next, {});
    auto& [buckets, expected] = batch;
    // The server sums these buckets while the copy's next ones are summed here.
    auto verified = std::async(std::launch::async, [&] {
      return reads_every_row_ ? std::vector<bool>(batch.buckets.size()) : reader_->verify(batch.expected);
    });
    if (!buckets.back().upto.values.empty()) next = batch_after(buckets.back().upto);
    const std::vector<bool> unchanged = verified.get();
    for (std::size_t index = 0; index < buckets.size(); ++index) {
      Bucket& bucket = buckets[index];
      std::int64_t rows = expected[index].digest.count;
      if (!unchanged[index] && !read_bucket(bucket)) return false;
      const bool small = earlier && earlier_rows + rows <= static_cast<std::int64_t>(PageSize::most_rows / 2);
      if (unchanged[index] && small && join(*earlier, bucket)) rows += earlier_rows;
      earlier = unchanged[index] ? std::optional(bucket) : std::nullopt;
      earlier_rows = rows;
      pass(bucket);
    }
  }
  return true;
}

// To be saved with the bucket's last step: reading it again after a crash would keep silent about real
// changes.
void Sweeper::pass(const Bucket& bucket) {
  progress_.resume = bucket.upto;
  progress_.settling = bucket.upto.values.empty();
}

// Deletes and paced polls leave small buckets, each of which would cost a statement in every sweep.
bool Sweeper::join(const Bucket& earlier, Bucket& later) {
  const std::int64_t bytes = poll_.memory.bytes_in(earlier.id) + poll_.memory.bytes_in(later.id);
  if (bytes > static_cast<std::int64_t>(PageSize::most_bytes)) return false;
  Step step{.drop_buckets = {later.after}, .move_buckets = {{later.id, earlier.id}}};
  later = {earlier.after, later.upto, earlier.id};
  step.put_buckets.push_back(later);
  pass(later);
  poll_.save(std::move(step));
  return true;
}

// Gives the number of rows that it got through; the pace and the size of their old values may stop it.
int Sweeper::compare_page(const Page& page, const KnownRows& known, std::int64_t bucket, Step& step) {
  std::size_t bytes = 0;
  int row = 0;
  for (; row < page.size() && std::ssize(step.changes) != poll_.pace.rows && bytes <= PageSize::most_bytes;
       ++row) {
    if (known.contains(page.fingerprint(row))) continue;
    const std::size_t before = step.changes.size();
    compare_with_copy({*reader_, page, row}, poll_.memory, bucket, silence_, step);
    if (step.changes.size() == before) continue;
    const Change& change = step.changes.back();
    bytes += (change.kind == EventKind::remove ? change.row : change.old_row).size();
  }
  return row;
}

// Each page but the last becomes a bucket of its own.
bool Sweeper::read_bucket(const Bucket& bucket) {
  KnownRows known(reads_every_row_ ? std::vector<Fingerprint>() : poll_.memory.fingerprints_in(bucket.id));
  Position after = bucket.after;
  while (poll_.pace.allows_more()) {
    const Page page = reader_->read({after, bucket.upto}, known.all(), std::nullopt);
    Step step;
    const int used = compare_page(page, known, bucket.id, step);

    if (used == page.size() && !page.more()) {
      std::set<std::string> listed;
      for (int row = 0; row < used; ++row) listed.insert(reader_->key_of(page, row));
      for (auto& key : poll_.memory.keys_in(bucket.id, {}, std::numeric_limits<int>::max())) {
        if (!listed.contains(key)) step.move_rows.emplace_back(std::move(key), no_bucket);
      }
      pass(bucket);
      poll_.save(std::move(step));
      return true;
    }

    const std::int64_t target = ++progress_.last_bucket;
    std::set<std::string_view> rewritten;
    for (CopiedRow& copied : step.put_rows) {
      copied.bucket = target;
      rewritten.insert(copied.key);
    }
    step.move_rows.clear();
    for (int row = 0; row < used; ++row) {
      std::string key = reader_->key_of(page, row);
      if (!rewritten.contains(key)) step.move_rows.emplace_back(std::move(key), target);
    }
    const Position end = page.position(used - 1);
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
    for (const Position& position : reader_->existing(positions)) found.insert(position.encode());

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
