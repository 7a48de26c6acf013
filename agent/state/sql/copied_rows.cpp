#include "agent/state/sql/copied_rows.hpp"

#include <algorithm>
#include <deque>
#include <set>
#include <utility>

#include "agent/state/sql/many_items.hpp"

namespace rowcall::state {
namespace {

// Keys, each with its place in the caller's list.
using SortedKeys = std::vector<std::pair<KeyOrder, std::size_t>>;

template <typename Item, typename KeyOf>
SortedKeys sort_by_key(std::span<const Item> items, KeyOf key_of) {
  SortedKeys keys;
  keys.reserve(items.size());
  for (const Item& item : items) keys.emplace_back(KeyOrder(key_of(item)), keys.size());
  if (!std::ranges::is_sorted(keys)) std::ranges::sort(keys);
  return keys;
}

std::set<std::int64_t> buckets_of(std::span<const RowView> rows) {
  std::set<std::int64_t> buckets;
  for (const RowView& row : rows) buckets.insert(row.bucket);
  return buckets;
}

void count_row(CopiedRows::Gains& gains, const RowView& row, std::uint64_t times) {
  CopiedRows::Totals& gain = gains[row.bucket];
  gain.count += times;
  gain.sum += times * static_cast<std::uint64_t>(row.fingerprint);
  gain.bytes += times * row.json.size();
}

// `rows` end with the edited key's row, if it has one. Returns whether anything has changed.
bool edit_last_row(std::vector<RowView>& rows, const CopiedRows::Edit& edit, CopiedRows::Gains& gains) {
  using enum CopiedRows::Edit::Kind;
  RowView row = edit.row;
  if (!rows.empty() && rows.back().key == row.key) {
    if (edit.kind == move) {
      if (rows.back().bucket == row.bucket) return false;
      row = rows.back();
      row.bucket = edit.row.bucket;
    }
    count_row(gains, rows.back(), -1);
    rows.pop_back();
  } else if (edit.kind != put) {
    return false;
  }
  if (edit.kind != drop) count_row(gains, rows.emplace_back(row), 1);
  return true;
}

}  // namespace

// The block that has a key, or is to take it.
struct CopiedRows::Located {
  std::optional<std::int64_t> id;  // Without one, a new block is needed.
  std::optional<std::string> end;  // The keys from here on belong elsewhere; it is an encoded KeyOrder.

  // Takes from the front of `keys` those that belong here too.
  auto take(std::span<const SortedKeys::value_type>& keys) const {
    auto stop = keys.end();
    if (end)
      stop = std::ranges::lower_bound(keys, KeyOrder::decode(*end), {}, &SortedKeys::value_type::first);
    if (stop == keys.begin()) throw Damaged("the blocks of its copy are out of order");
    const std::span taken(keys.begin(), stop);
    keys = keys.subspan(taken.size());
    return taken;
  }
};

// A key between two blocks joins the earlier, or else the later. None joins a row that needs its own block,
// so that a large row is unpacked only for its own sake.
CopiedRows::Located CopiedRows::locate(const KeyOrder& key) {
  const std::string place = key.encode();
  Located found;

  auto earlier = state_.query(
      "SELECT id, alone, first_key FROM blocks WHERE source = ? AND first_key <= ? ORDER BY first_key DESC "
      "LIMIT 1",
      table_, Blob{place});
  auto later = state_.query(
      "SELECT first_key, id, alone FROM blocks WHERE source = ? AND first_key > ? ORDER BY first_key LIMIT 2",
      table_, Blob{place});
  if (earlier.next() && (earlier.integer(1) == 0 || earlier.view(2) == place)) found.id = earlier.integer(0);
  if (!later.next()) return found;
  if (!found.id && later.integer(2) == 0) {
    found.id = later.integer(1);
    if (!later.next()) return found;
  }
  found.end = later.text(0);
  return found;
}

RowBlock CopiedRows::read(std::int64_t id) {
  auto row = state_.query("SELECT fingerprints, layout, text FROM blocks WHERE id = ?", id);
  if (!row.next()) throw Damaged("a block of its copy is missing");
  return RowBlock({row.view(0), row.view(1), row.view(2)});
}

// Goes through the blocks that some sorted keys belong to. Keys that lie close together find each block with
// one question. Scattered ones, such as random keys in the order of a cursor, ask for many blocks at once.
class CopiedRows::Walk {
 public:
  struct Step {
    Located place;
    RowBlock block;
    std::span<const SortedKeys::value_type> keys;
  };

  Walk(CopiedRows& rows, const SortedKeys& keys) : rows_(rows), rest_(keys) {}

  // The caller may replace the block of one step before it asks for the next. No block is read for the sake
  // of a key whose place in the caller's list is `wanted` or later.
  std::optional<Step> next(std::size_t wanted = SIZE_MAX) {
    while (ahead_.empty() && !rest_.empty() && rest_[0].second >= wanted) rest_ = rest_.subspan(1);
    if (ahead_.empty() && rest_.empty()) return std::nullopt;
    if (ahead_.empty()) {
      rows_.write_updates();
      // The first block may have few keys only since they begin near its end.
      if (steps_ >= 2 && keys_taken_ < most_scattered_keys * steps_ && ++reach_ >= least_reach) read_ahead();
    }
    if (ahead_.empty()) {
      const Located place = rows_.locate(rest_[0].first);
      ahead_.push_back({place, place.id ? rows_.read(*place.id) : RowBlock(), place.take(rest_)});
    }
    Step step = std::move(ahead_.front());
    ahead_.pop_front();
    ++steps_;
    keys_taken_ += step.keys.size();
    return step;
  }

 private:
  static constexpr std::size_t keys_at_once = 100;
  static constexpr std::size_t least_reach = 10;
  static constexpr std::size_t most_scattered_keys = 12;  // For each block.

  // It stops at a key that would not join the block before it, so no step changes the block of a later one.
  void read_ahead() {
    static const ManyItems select(
        "WITH asked AS (VALUES ", "(?1, ?, ?)",
        ") SELECT nth, id, fingerprints, layout, text FROM (SELECT block, min(column2) AS nth FROM (SELECT "
        "column2, "
        "(SELECT CASE WHEN alone = 0 THEN id END FROM blocks WHERE source = column1 AND first_key <= column3 "
        "ORDER BY first_key DESC LIMIT 1) AS block FROM asked) located GROUP BY block) firsts "
        "LEFT JOIN blocks ON id = block");
    const std::size_t count = std::min({rest_.size(), reach_, keys_at_once});
    std::vector<std::string> places;
    std::vector<Bound> values;
    for (std::size_t nth = 0; nth < count; ++nth) places.push_back(rest_[nth].first.encode());
    for (std::size_t nth = 0; nth < count; ++nth)
      values.insert(values.end(), {Bound(nth), Bound(Blob{places[nth]})});
    std::map<std::size_t, Step> found;  // By the first key of each.
    rows_.state_.query_each(
        select.statements({Bound(rows_.table_)}, values, 2),
        [&](const auto& each) { return rows_.state_.start(each.sql, each.values, Engine::Fetch::at_once); },
        [&](const auto&, Query& row) {
          while (row.next()) {
            Step& step = found[row.integer(0)];
            step.place.id = row.maybe_integer(1);
            if (step.place.id) step.block = RowBlock({row.view(2), row.view(3), row.view(4)});
          }
        });
    std::size_t taken = 0;
    for (auto each = found.begin(); each != found.end() && each->second.place.id;) {
      Step& step = each->second;
      const std::size_t end = ++each == found.end() ? count : each->first;
      // Two statements may have given the same block.
      if (ahead_.empty() || ahead_.back().place.id != step.place.id) {
        ahead_.push_back(std::move(step));
        ahead_.back().keys = rest_.subspan(taken, 0);
      }
      ahead_.back().keys = {ahead_.back().keys.data(), rest_.data() + end};
      taken = end;
    }
    rest_ = rest_.subspan(taken);
    reach_ = 2 * taken;
  }

  CopiedRows& rows_;
  std::span<const SortedKeys::value_type> rest_;
  std::deque<Step> ahead_;
  std::size_t reach_ =
      keys_at_once;  // Large rows cut the reading ahead short, and then it is not worth much.
  std::size_t steps_ = 0;
  std::size_t keys_taken_ = 0;
};

void CopiedRows::write_updates() {
  static const ManyItems update(
      "UPDATE blocks SET fingerprints = column2, layout = column3, text = column4 FROM (VALUES ",
      "(?, ?, ?, ?)", ") packed WHERE id = column1");
  const std::vector<Update> updates = std::exchange(updates_, {});
  std::vector<Bound> values;
  for (const auto& [id, block] : updates) {
    values.insert(values.end(), {Bound(id), Bound(Blob{block.fingerprints}), Bound(Blob{block.layout}),
                                 Bound(Blob{block.text})});
  }
  for (const auto& [sql, bound] : update.statements({}, values, 4)) state_.run(sql, bound);
}

void CopiedRows::apply(std::span<const Edit> edits, Gains& gains) {
  const SortedKeys sorted = sort_by_key(edits, [](const Edit& edit) { return edit.row.key; });
  std::vector<RowView> rows;
  for (Walk walk(*this, sorted); const std::optional<Walk::Step> step = walk.next();) {
    const auto& [place, old, keys] = *step;
    std::span<const RowView> unedited = old.rows();
    std::size_t changes = 0;
    rows.clear();
    for (const auto& [key, index] : keys) {
      std::size_t count = rows_before(unedited, key);
      if (count < unedited.size() && unedited[count].key == key.key()) ++count;
      rows.insert(rows.end(), unedited.begin(), unedited.begin() + static_cast<std::ptrdiff_t>(count));
      unedited = unedited.subspan(count);
      changes += edit_last_row(rows, edits[index], gains) ? 1 : 0;
    }
    rows.insert(rows.end(), unedited.begin(), unedited.end());
    // Updates cost the packing of a block each time, and somebody is waiting for them.
    const bool is_mostly_new = rows.size() > 2 * old.rows().size();
    if (changes > 0) replace(place, old, rows, is_mostly_new ? Packing::small : Packing::quick);
  }
  write_updates();
}

// The first of the new blocks takes the old one's place, and no index is written unless it must change.
void CopiedRows::replace(const Located& place, const RowBlock& old, std::span<const RowView> rows,
                         Packing packing) {
  const std::vector<std::span<const RowView>> blocks = cut_into_blocks(rows);
  const bool stays = place.id && !blocks.empty() && blocks[0][0].key == old.rows()[0].key &&
                     needs_own_block(blocks[0][0]) == needs_own_block(old.rows()[0]);
  std::set<std::int64_t> listed;
  if (place.id) {
    const std::string first = KeyOrder(old.rows()[0].key).encode();
    if (stays) listed = buckets_of(blocks[0]);
    std::set<std::int64_t> before = buckets_of(old.rows());
    for (const std::int64_t bucket : before) {
      if (listed.contains(bucket)) continue;
      state_.execute("DELETE FROM bucket_blocks WHERE source = ? AND bucket = ? AND first_key = ?", table_,
                     bucket, Blob{first});
    }
    listed = stays ? std::move(before) : std::set<std::int64_t>();
    if (!stays) state_.execute("DELETE FROM blocks WHERE id = ?", *place.id);
  }
  for (bool in_place = stays; const std::span<const RowView> block : blocks) {
    const std::string first = KeyOrder(block[0].key).encode();
    PackedBlock<std::string> packed = pack_block(block, packing);
    const auto& [fingerprints, layout, text] = packed;
    if (std::exchange(in_place, false)) {
      updates_.push_back({*place.id, std::move(packed)});
    } else {
      state_.execute("INSERT INTO blocks VALUES ({NULL|DEFAULT}, ?, ?, ?, ?, ?, ?)", table_, Blob{first},
                     needs_own_block(block[0]), Blob{fingerprints}, Blob{layout}, Blob{text});
    }
    for (const std::int64_t bucket : buckets_of(block)) {
      if (!listed.contains(bucket))
        state_.execute("INSERT INTO bucket_blocks VALUES (?, ?, ?)", table_, bucket, Blob{first});
    }
    listed.clear();
  }
}

void CopiedRows::for_each(const std::function<void(const RowView&)>& action) {
  for (const std::int64_t id : state_.integers("SELECT id FROM blocks WHERE source = ?", table_)) {
    const RowBlock block = read(id);
    std::ranges::for_each(block.rows(), action);
  }
}

void CopiedRows::forget() {
  state_.execute("DELETE FROM bucket_blocks WHERE source = ?", table_);
  state_.execute("DELETE FROM blocks WHERE source = ?", table_);
}

// The keys are looked up in the blocks' order, and the list is shortened whenever its JSON is too large.
std::vector<std::optional<CopiedRow>> CopiedRows::find(std::span<const std::string> keys,
                                                       std::size_t most_bytes) {
  const SortedKeys sorted = sort_by_key(keys, [](const std::string& key) { return std::string_view(key); });
  std::vector<std::optional<CopiedRow>> found(keys.size());
  const auto last_size = [&] { return found.back() ? found.back()->json.size() : 0; };
  std::size_t bytes = 0;
  for (Walk walk(*this, sorted); const std::optional<Walk::Step> step = walk.next(found.size());) {
    std::span<const RowView> rows = step->block.rows();
    for (const auto& [key, index] : step->keys) {
      if (rows.size() > 1 && rows[1].key == key.key()) rows = rows.subspan(1);
      rows = rows.subspan(rows_before(rows, key));
      if (index >= found.size() || rows.empty() || rows[0].key != key.key()) continue;
      found[index] = rows[0].copy();
      for (bytes += rows[0].json.size(); bytes - last_size() > most_bytes; found.pop_back())
        bytes -= last_size();
    }
  }
  return found;
}

std::vector<Fingerprints> CopiedRows::fingerprints_in(std::span<const Bucket> buckets) {
  std::vector<Fingerprints> lists;
  const auto ask = [&](const Bucket& bucket) {
    return state_.query(
        "SELECT fingerprints, layout FROM bucket_blocks {CROSS|} JOIN blocks USING (source, first_key) "
        "WHERE source = ? AND bucket = ?",
        table_, bucket.id);
  };
  state_.query_each(buckets, ask, [&](const Bucket& bucket, Query& blocks) {
    Fingerprints& list = lists.emplace_back();
    while (blocks.next()) add_fingerprints(blocks.view(0), blocks.view(1), bucket.id, list);
  });
  return lists;
}

std::vector<std::string> CopiedRows::keys_in(std::int64_t bucket, std::string_view after, std::size_t most) {
  const KeyOrder bound(after);
  const std::string place = bound.encode();
  // In a join, SQLite would scan `blocks` from the lower bound for each block that is listed.
  auto blocks = state_.scan(
      "SELECT (SELECT id FROM blocks WHERE source = ?1 AND first_key = listed.first_key) "
      "FROM bucket_blocks listed WHERE source = ?1 AND bucket = ?2 AND first_key >= "
      "coalesce((SELECT first_key FROM blocks WHERE source = ?1 AND first_key <= ?3 "
      "ORDER BY first_key DESC LIMIT 1), {x|}'') "
      "ORDER BY first_key",
      table_, bucket, Blob{place});
  std::vector<std::string> keys;
  while (keys.size() < most && blocks.next()) {
    const RowBlock block = read(blocks.integer(0));
    for (const RowView& row : block.rows()) {
      if (row.bucket == bucket && keys.size() < most && (!keys.empty() || KeyOrder(row.key) > bound))
        keys.emplace_back(row.key);
    }
  }
  return keys;
}

}  // namespace rowcall::state
