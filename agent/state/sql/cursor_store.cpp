#include "agent/state/sql/cursor_store.hpp"

#include <limits>
#include <unordered_set>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/progress_text.hpp"
#include "sinks/gone_back.hpp"

namespace rowcall::state {

CursorStore::Saved SqlCursorStore::load() {
  auto row = state_.query("SELECT revision, " PROGRESS_COLUMNS " FROM tables t WHERE id = ?", table_);
  if (!row.next()) throw Superseded();
  return {row.integer(0), row.is_null(1) ? std::nullopt : std::optional(progress_in(row, 1))};
}

void SqlCursorStore::write(const Checkpoint& checkpoint) {
  if (!write_progress(state_, table_, checkpoint.revision, checkpoint.progress)) throw Superseded();
  constexpr const char* drop_span = "DELETE FROM spans WHERE source = ? AND hashed(after) = hashed(?)";
  const CursorEdit& edit = checkpoint.edit;
  if (edit.has_gone_back) {
    for (auto rows =
             state_.query("SELECT s.id, t.name, j.next_number FROM tables t JOIN jobs j ON j.id = t.job "
                          "JOIN sinks s ON s.job = j.id WHERE t.id = ?",
                          table_);
         rows.next();)
      put_memory(state_, rows.integer(0), gone_back_key(rows.text(1)), std::to_string(rows.integer(2)));
  }
  if (edit.forget_spans) state_.execute("DELETE FROM spans WHERE source = ?", table_);
  for (const Position& after : edit.drop_spans) state_.execute(drop_span, table_, Blob{after.encode()});
  for (const auto& [span, taken] : edit.put_spans) {
    const Digest digest = span.dense       ? Digest{span.digest.count}
                          : span.is_folded ? span.digest
                                           : Digest::of(taken);
    const std::string after = span.after.encode();
    const std::string upto = span.upto.encode();
    state_.execute(drop_span, table_, Blob{after});
    state_.execute("DELETE FROM spans WHERE source = ? AND hashed(upto) = hashed(?)", table_, Blob{upto});
    state_.execute("INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?)", table_, Blob{after}, Blob{upto},
                   span.dense, span.is_folded ? ~digest.count : digest.count, digest.sum,
                   Blob{encode_fixed(taken)});
  }
  edit_copy(edit);
}

void SqlCursorStore::edit_copy(const CursorEdit& edit) {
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
        "INSERT INTO buckets VALUES (?, ?, ?, ?, 0, 0, 0) ON CONFLICT (source, number) "
        "DO UPDATE SET after = ?3, upto = ?4",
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

  // Addition in SQL would not wrap around.
  const auto ask = [&](const auto& gain) {
    return state_.query("SELECT sum FROM buckets WHERE source = ? AND number = ?", table_, gain.first);
  };
  state_.query_each(gains, ask, [&](const auto& gain, Query& saved) {
    const auto& [bucket, total] = gain;
    if (!saved.next()) return;
    state_.execute(
        "UPDATE buckets SET count = count + ?, sum = ?, bytes = bytes + ? WHERE source = ? AND number = ?",
        total.count, total.sum + saved.integer(0), total.bytes, table_, bucket);
  });
}

// A chain ends at a position without values, which has one byte and is written like the start.
#define SPAN_CHAIN(from, to)                                                                \
  "WITH RECURSIVE chain AS (SELECT after, upto, dense, count, sum, 1 AS n FROM spans "      \
  "WHERE source = ?1 AND hashed(" from                                                      \
  ") = hashed(?2) UNION ALL "                                                               \
  "SELECT s.after, s.upto, s.dense, s.count, s.sum, n + 1 FROM chain c CROSS JOIN spans s " \
  "WHERE s.source = ?1 AND hashed(s." from ") = hashed(c." to ") AND length(c." to          \
  ") > 1 AND n < ?3) "                                                                      \
  "SELECT * FROM chain ORDER BY n LIMIT ?3"

std::vector<Span> SqlCursorStore::chain(const Position& position, int most, bool forward) {
  const std::string start = position.encode();
  std::vector<Span> spans;
  for (auto row = state_.query(forward ? SPAN_CHAIN("after", "upto") : SPAN_CHAIN("upto", "after"), table_,
                               Blob{start}, most);
       row.next();) {
    const bool is_folded = row.integer(3) < 0;
    spans.push_back(
        {Position::decode(row.view(0)),
         Position::decode(row.view(1)),
         row.integer(2) != 0,
         {is_folded ? ~row.integer(3) : row.integer(3), static_cast<std::uint64_t>(row.integer(4))},
         is_folded});
  }
  return spans;
}

#undef SPAN_CHAIN

// A folded span's count is saved with its bits inverted, so that the index passes over all of those at once.
std::int64_t SqlCursorStore::rows_in_spans() {
  return state_
      .integer(
          "SELECT CAST(sum(count) AS int8) FROM spans {INDEXED BY span_sizes|} WHERE source = ? AND count > "
          "0",
          table_)
      .value_or(0);
}

std::vector<Bucket> SqlCursorStore::buckets_after(Position position, int most) {
  const std::string start = position.encode();
  std::vector<Bucket> buckets;
  for (auto row = state_.query(
           "WITH RECURSIVE chain AS (SELECT upto, number, count, sum, bytes, 1 AS n "
           "FROM buckets {INDEXED BY buckets_in_order|} WHERE source = ?1 AND hashed(after) = hashed(?2) "
           "UNION ALL SELECT b.upto, b.number, b.count, b.sum, b.bytes, n + 1 "
           "FROM chain c CROSS JOIN buckets b {INDEXED BY buckets_in_order|} "
           "WHERE b.source = ?1 AND hashed(b.after) = hashed(c.upto) AND length(c.upto) > 1 AND n < ?3) "
           "SELECT * FROM chain ORDER BY n LIMIT ?3",
           table_, Blob{start}, most);
       row.next(); position = buckets.back().upto) {
    const Digest digest{row.integer(2), static_cast<std::uint64_t>(row.integer(3))};
    buckets.push_back({position, Position::decode(row.view(0)), row.integer(1), digest, row.integer(4)});
  }
  return buckets;
}

std::vector<Fingerprints> SqlCursorStore::fingerprints_of(std::span<const Span> spans) {
  if (spans.empty()) return {};
  const Transaction snapshot(state_, Transaction::Mode::read);
  std::vector<std::string> starts;
  for (const Span& span : spans) starts.push_back(span.after.encode());
  const auto ask = [&](const std::string& after) {
    return state_.query("SELECT taken FROM spans WHERE source = ? AND hashed(after) = hashed(?)", table_,
                        Blob{after});
  };
  std::vector<Fingerprints> lists;
  state_.query_each(starts, ask, [&](const std::string&, Query& row) {
    lists.push_back(decode_fixed(row.next() ? row.view(0) : ""));
  });
  return lists;
}

std::vector<Fingerprints> SqlCursorStore::fingerprints_of(std::span<const Bucket> buckets) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  return rows_.fingerprints_in(buckets);
}

std::vector<std::string> SqlCursorStore::keys_without_bucket(const std::string& after, int most) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  return rows_.keys_in(no_bucket, after, most);
}

std::vector<std::optional<CopiedRow>> SqlCursorStore::copied_rows(std::span<const std::string> keys,
                                                                  std::size_t most_bytes) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  return rows_.find(keys, most_bytes);
}

}  // namespace rowcall::state
