#include "agent/state/sqlite/cursor_store.hpp"

#include <map>
#include <set>

#include "agent/state/event_codec.hpp"

namespace rowcall::state {

CursorStore::Saved SqliteCursorStore::load() {
  auto row = state_.query("SELECT revision, progress FROM tables WHERE id = ?", table_);
  if (!row.next()) throw Superseded();
  return {row.integer(0), row.is_null(1) ? std::nullopt : std::optional(Progress::decode(row.text(1)))};
}

std::int64_t SqliteCursorStore::revision() {
  if (const auto found = state_.integer("SELECT revision FROM tables WHERE id = ?", table_)) return *found;
  throw Superseded();
}

void SqliteCursorStore::write(const Checkpoint& checkpoint) {
  if (state_.execute("UPDATE tables SET progress = ?, revision = revision + 1 WHERE id = ? AND revision = ?",
                     checkpoint.progress.encode(), table_, checkpoint.revision) == 0) {
    throw Superseded();
  }
  const CursorEdit& edit = checkpoint.edit;
  if (edit.forget_spans) state_.execute("DELETE FROM spans WHERE source = ?", table_);
  for (const Position& after : edit.drop_spans)
    state_.execute("DELETE FROM spans WHERE source = ? AND after = ?", table_, Blob{after.encode()});
  for (const auto& [span, taken] : edit.put_spans) {
    const Digest digest = span.dense ? Digest{span.digest.count} : Digest::of(taken);
    state_.execute("INSERT OR REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?)", table_,
                   Blob{span.after.encode()}, Blob{span.upto.encode()}, span.dense, digest.count, digest.sum,
                   Blob{encode_fixed(taken)});
  }
  edit_copy(edit);
}

void SqliteCursorStore::edit_copy(const CursorEdit& edit) {
  // This gathers what each bucket gains, so that it is updated once. The sums wrap around.
  struct Totals {
    std::uint64_t count = 0, sum = 0, bytes = 0;
  };
  std::map<std::int64_t, Totals> gains;
  const auto add = [&](std::int64_t bucket, std::uint64_t count, std::uint64_t sum, std::uint64_t bytes) {
    Totals& gain = gains[bucket];
    gain = {gain.count + count, gain.sum + sum, gain.bytes + bytes};
  };
  const auto add_stored = [&](std::int64_t bucket, std::int64_t to) {
    auto row =
        state_.query("SELECT count, sum, bytes FROM buckets WHERE source = ? AND number = ?", table_, bucket);
    if (row.next()) add(to, row.integer(0), row.integer(1), row.integer(2));
  };
  const auto transfer = [&](const std::string& key, std::int64_t to) {
    auto row =
        state_.query("SELECT bucket, fingerprint, length(json) FROM copies WHERE source = ? AND key = ?",
                     table_, Blob{key});
    if (!row.next()) return;
    add(row.integer(0), -1, 0 - static_cast<std::uint64_t>(row.integer(1)), -row.integer(2));
    add(to, 1, row.integer(1), row.integer(2));
  };
  const auto move = [&](const std::string& key, std::int64_t to) {
    transfer(key, to);
    state_.execute("UPDATE copies SET bucket = ? WHERE source = ? AND key = ?", to, table_, Blob{key});
  };

  if (edit.forget_copy) {
    state_.execute("DELETE FROM buckets WHERE source = ?", table_);
    state_.execute("DELETE FROM copies WHERE source = ?", table_);
  }
  for (const Bucket& bucket : edit.put_buckets) {
    state_.execute(
        "INSERT INTO buckets VALUES (?, ?, ?, ?, 0, 0, 0) ON CONFLICT DO UPDATE SET after = ?3, upto = ?4",
        table_, bucket.id, Blob{bucket.after.encode()}, Blob{bucket.upto.encode()});
  }
  for (const auto& [from, to] : edit.merge_buckets) {
    add_stored(from, to);
    state_.execute("UPDATE copies SET bucket = ? WHERE source = ? AND bucket = ?", to, table_, from);
    state_.execute("DELETE FROM buckets WHERE source = ? AND number = ?", table_, from);
  }
  for (const auto& [key, bucket] : edit.move_rows) move(key, bucket);
  for (const CopiedRow& row : edit.put_rows) {
    const auto put = [&](const char* sql) {
      return state_.execute(sql, table_, Blob{row.key}, row.bucket, row.fingerprint, Blob{row.json},
                            row.never_read);
    };
    if (put("INSERT OR IGNORE INTO copies VALUES (?, ?, ?, ?, ?, ?)") == 0) {
      transfer(row.key, no_bucket);
      put("UPDATE copies SET bucket = ?3, fingerprint = ?4, json = ?5, never_read = ?6 "
          "WHERE source = ?1 AND key = ?2");
    }
    add(row.bucket, 1, row.fingerprint, row.json.size());
  }
  for (const std::string& key : edit.drop_rows) {
    transfer(key, no_bucket);
    state_.execute("DELETE FROM copies WHERE source = ? AND key = ?", table_, Blob{key});
  }
  for (const auto& [bucket, keys] : edit.trim_buckets) {
    const std::set<std::string_view> kept(keys.begin(), keys.end());
    for (const std::string& key : keys_in(bucket, {}, std::numeric_limits<int>::max()))
      if (!kept.contains(key)) move(key, no_bucket);
  }
  for (const auto& [bucket, total] : gains) {
    add_stored(bucket, bucket);
    state_.execute("UPDATE buckets SET count = ?, sum = ?, bytes = ? WHERE source = ? AND number = ?",
                   total.count, total.sum, total.bytes, table_, bucket);
  }
}

std::vector<Span> SqliteCursorStore::chain(Position& position, int most, bool forward) {
  const char* sql = forward
                        ? "SELECT after, upto, dense, count, sum FROM spans WHERE source = ? AND after = ?"
                        : "SELECT after, upto, dense, count, sum FROM spans WHERE source = ? AND upto = ?";
  std::vector<Span> spans;
  // The end of a table's keys is written like their start.
  for (; std::ssize(spans) < most && (spans.empty() || !position.values.empty());
       position = forward ? spans.back().upto : spans.back().after) {
    const std::string encoded = position.encode();
    auto row = state_.query(sql, table_, Blob{encoded});
    if (!row.next()) break;
    spans.push_back({Position::decode(row.view(0)),
                     Position::decode(row.view(1)),
                     row.integer(2) != 0,
                     {row.integer(3), static_cast<std::uint64_t>(row.integer(4))}});
  }
  return spans;
}

std::int64_t SqliteCursorStore::rows_in_spans() {
  return state_.integer("SELECT sum(count) FROM spans INDEXED BY span_sizes WHERE source = ?", table_)
      .value_or(0);
}

std::vector<Bucket> SqliteCursorStore::buckets_after(Position position, int most) {
  std::vector<Bucket> buckets;
  // The end of the last bucket is written like the start of the first.
  while (std::ssize(buckets) < most && (buckets.empty() || !position.values.empty())) {
    const std::string after = position.encode();
    auto row = state_.query(
        "SELECT upto, number, count, sum, bytes FROM buckets INDEXED BY buckets_in_order "
        "WHERE source = ? AND after = ?",
        table_, Blob{after});
    if (!row.next()) break;
    const Digest digest{row.integer(2), static_cast<std::uint64_t>(row.integer(3))};
    buckets.push_back({position, Position::decode(row.view(0)), row.integer(1), digest, row.integer(4)});
    position = buckets.back().upto;
  }
  return buckets;
}

std::vector<Fingerprints> SqliteCursorStore::fingerprints_of(std::span<const Span> spans) {
  std::vector<Fingerprints> lists;
  for (const Span& span : spans) {
    const std::string after = span.after.encode();
    auto row = state_.query("SELECT taken FROM spans WHERE source = ? AND after = ?", table_, Blob{after});
    lists.push_back(decode_fixed(row.next() ? row.view(0) : ""));
  }
  return lists;
}

std::vector<Fingerprints> SqliteCursorStore::fingerprints_of(std::span<const Bucket> buckets) {
  std::vector<Fingerprints> lists;
  for (const Bucket& bucket : buckets) {
    auto rows =
        state_.query("SELECT fingerprint FROM copies WHERE source = ? AND bucket = ?", table_, bucket.id);
    for (Fingerprints& list = lists.emplace_back(); rows.next();) list.push_back(rows.integer(0));
  }
  return lists;
}

std::vector<std::optional<CopiedRow>> SqliteCursorStore::copied_rows(std::span<const std::string> keys,
                                                                     std::size_t most_bytes) {
  std::vector<std::optional<CopiedRow>> rows;
  // One transaction spares each lookup the locking of the file.
  const Transaction snapshot(state_, Transaction::Mode::read);
  for (std::size_t bytes = 0; rows.size() < keys.size() && bytes <= most_bytes;) {
    const std::string& key = keys[rows.size()];
    auto row =
        state_.query("SELECT bucket, fingerprint, json, never_read FROM copies WHERE source = ? AND key = ?",
                     table_, Blob{key});
    std::optional<CopiedRow>& copied = rows.emplace_back();
    if (row.next()) copied = {key, row.integer(0), row.integer(1), row.text(2), row.integer(3) != 0};
    if (copied) bytes += copied->json.size();
  }
  return rows;
}

std::vector<std::string> SqliteCursorStore::keys_in(std::int64_t bucket, const std::string& after, int most) {
  std::vector<std::string> keys;
  auto rows = state_.query(
      "SELECT key FROM copies INDEXED BY copies_by_bucket "
      "WHERE source = ? AND bucket = ? AND key > ? ORDER BY key LIMIT ?",
      table_, bucket, Blob{after}, most);
  while (rows.next()) keys.push_back(rows.text(0));
  return keys;
}

}  // namespace rowcall::state
