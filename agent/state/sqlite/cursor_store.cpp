#include "agent/state/sqlite/cursor_store.hpp"

#include <limits>
#include <unordered_set>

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
  using enum CopiedRows::Edit::Kind;
  // This gathers what each bucket gains, so that it is updated once.
  CopiedRows::Gains gains;
  const auto move_all_but = [&](std::span<const std::string> kept, std::int64_t from, std::int64_t to) {
    const std::vector<std::string> keys = rows_.keys_in(from, {}, std::numeric_limits<std::size_t>::max());
    if (std::ranges::equal(keys, kept)) return;
    const std::unordered_set<std::string_view> staying(kept.begin(), kept.end());
    std::vector<CopiedRows::Edit> moves;
    for (const std::string& key : keys) {
      if (!staying.contains(key)) moves.push_back({move, {key, to}});
    }
    rows_.apply(moves, gains);
  };

  if (edit.forget_copy) {
    state_.execute("DELETE FROM buckets WHERE source = ?", table_);
    rows_.forget();
  }
  for (const Bucket& bucket : edit.put_buckets) {
    state_.execute(
        "INSERT INTO buckets VALUES (?, ?, ?, ?, 0, 0, 0) ON CONFLICT DO UPDATE SET after = ?3, upto = ?4",
        table_, bucket.id, Blob{bucket.after.encode()}, Blob{bucket.upto.encode()});
  }
  for (const auto& [from, to] : edit.merge_buckets) {
    move_all_but({}, from, to);
    state_.execute("DELETE FROM buckets WHERE source = ? AND number = ?", table_, from);
  }
  std::vector<CopiedRows::Edit> edits;
  edits.reserve(edit.move_rows.size() + edit.put_rows.size() + edit.drop_rows.size());
  for (const auto& [key, bucket] : edit.move_rows) edits.push_back({move, {key, bucket}});
  for (const CopiedRow& row : edit.put_rows) edits.push_back({put, RowView::of(row)});
  for (const std::string& key : edit.drop_rows) edits.push_back({drop, {key}});
  rows_.apply(edits, gains);
  for (const auto& [bucket, keys] : edit.trim_buckets) move_all_but(keys, bucket, no_bucket);

  for (auto& [bucket, total] : gains) {
    // SQLite's own addition would not wrap around.
    total.sum +=
        state_.integer("SELECT sum FROM buckets WHERE source = ? AND number = ?", table_, bucket).value_or(0);
    state_.execute(
        "UPDATE buckets SET count = count + ?, sum = ?, bytes = bytes + ? WHERE source = ? AND number = ?",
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
  lists.reserve(buckets.size());
  for (const Bucket& bucket : buckets) lists.push_back(rows_.fingerprints_in(bucket.id));
  return lists;
}

std::vector<std::optional<CopiedRow>> SqliteCursorStore::copied_rows(std::span<const std::string> keys,
                                                                     std::size_t most_bytes) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  return rows_.find(keys, most_bytes);
}

}  // namespace rowcall::state
