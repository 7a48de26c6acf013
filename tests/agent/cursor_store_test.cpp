#include <doctest/doctest.h>

#include <algorithm>
#include <limits>
#include <map>
#include <random>
#include <set>

#include "agent/polling/remembered_spans.hpp"
#include "tests/agent/support.hpp"

// What every back end must do for a CursorStore.
namespace rowcall {
namespace {

class StoreFixture {
 public:
  CursorStore& store() { return *table_; }
  std::unique_ptr<CursorStore> open_again() { return job_->open_table(saved_.tables.at("t").id); }
  CursorStore& other_table() { return *other_; }
  void write(const Checkpoint& checkpoint) {
    job_->append({.table = saved_.tables.at("t").id, .checkpoint = &checkpoint});
  }
  void damage_progress() { place_.run_sql("UPDATE tables SET progress = 'x'"); }
  void damage_rows() {
    place_.run_sql("UPDATE blocks SET text = substr(blocks.text, 1, length(blocks.text) - 1)");
  }
  void forget_table() { place_.run_sql("DELETE FROM tables WHERE name = 't'"); }

 private:
  static JobConfig job_with_two_tables() {
    return {.name = "j", .tables = {{pg::QualifiedName::parse("t")}, {pg::QualifiedName::parse("u")}}};
  }

  testing::StatePlace place_;
  std::unique_ptr<state::Store> state_ = place_.open();
  state::SavedJob saved_ = state_->known_job(job_with_two_tables());
  std::unique_ptr<state::JobStore> job_ = state_->open_job(saved_.id, state::Store::Role::guest);
  std::unique_ptr<CursorStore> table_ = job_->open_table(saved_.tables.at("t").id);
  std::unique_ptr<CursorStore> other_ = job_->open_table(saved_.tables.at("u").id);
};

struct Contract : StoreFixture {
  void apply(CursorEdit edit) { write({.revision = store().load().revision, .edit = std::move(edit)}); }
};

using Keys = std::vector<std::string>;
constexpr Fingerprint largest = std::numeric_limits<Fingerprint>::max();
constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

Position at(int value) {
  return {{std::to_string(value)}};
}

Fingerprints sorted(Fingerprints fingerprints) {
  std::ranges::sort(fingerprints);
  return fingerprints;
}

template <typename Range>
std::vector<Position> ends_of(const std::vector<Range>& ranges) {
  std::vector<Position> ends(ranges.size());
  std::ranges::transform(ranges, ends.begin(), &Range::upto);
  return ends;
}

TEST_CASE_FIXTURE(Contract, "a checkpoint saves the progress and raises the revision by one") {
  const CursorStore::Saved before = store().load();
  CHECK(!before.progress);
  const std::string progress = "what only its source can read";
  write({progress, before.revision});
  CHECK(store().load().progress == progress);
  CHECK(store().load().revision == before.revision + 1);
}

TEST_CASE_FIXTURE(Contract, "a checkpoint that follows another revision is refused whole") {
  const std::int64_t stale = store().load().revision;
  apply({});
  for (const std::int64_t revision : {stale, stale + 2}) {
    const Checkpoint checkpoint{.revision = revision, .edit = {.put_rows = {{"a"}}}};
    CHECK_THROWS_AS(write(checkpoint), state::Superseded);
  }
  CHECK(store().load().revision == stale + 1);
  CHECK(store().keys_without_bucket("", 9).empty());
}

TEST_CASE_FIXTURE(Contract, "damaged progress can be replaced, and a forgotten table cannot") {
  damage_progress();
  CHECK_THROWS_AS(SourceStatus::of(store().load().progress.value()), Damaged);
  apply({});
  CHECK(store().load().progress == "");
  forget_table();
  CHECK_THROWS_AS(store().load(), state::Superseded);
  CHECK_THROWS_AS(write({}), state::Superseded);
}

TEST_CASE_FIXTURE(Contract, "spans come in pages in both directions, with their digests") {
  const Position start{{"1"}, true};
  apply(
      {.put_spans = {
           {{start, at(9)}, {largest, largest, -3}}, {{at(9), at(10), true}, {}}, {{at(10), at(20)}, {7}}}});
  CHECK(ends_of(store().spans_after(start, 2)) == std::vector{at(9), at(10)});
  CHECK(ends_of(store().spans_upto(at(20), 2)) == std::vector{at(20), at(10)});
  CHECK(ends_of(store().spans_upto(at(10), 9)) == std::vector{at(10), at(9)});
  CHECK(store().spans_after(at(1), 9).empty());

  const std::vector<Span> spans = store().spans_after(start, 9);
  REQUIRE(spans.size() == 3);
  CHECK(spans[0].after == start);
  CHECK(spans[0].digest == Digest{3, static_cast<std::uint64_t>(-5)});
  CHECK((!spans[0].dense && spans[1].dense));
  const std::vector<Fingerprints> lists = store().fingerprints_of(spans);
  CHECK(sorted(lists.at(0)) == Fingerprints{-3, largest, largest});
  CHECK(lists.at(1).empty());
  CHECK(lists.at(2) == Fingerprints{7});
}

TEST_CASE_FIXTURE(Contract, "a folded span keeps its digest and its cells, and its rows are not counted") {
  apply({.put_spans = {{{{}, at(1), false, {0, 0}, true}, {0, 0}},
                       {{at(1), at(9), false, {7, 5}, true}, {3, 0, -1}},
                       {{at(9), at(10)}, {4}}}});
  const std::vector<Span> spans = store().spans_after({}, 9);
  CHECK((spans.at(0).is_folded && spans.at(1).is_folded && !spans.at(2).is_folded));
  CHECK(spans[1].digest == Digest{7, 5});
  CHECK(store().fingerprints_of(spans).at(1) == Fingerprints{3, 0, -1});
  CHECK(store().rows_in_spans() == 1);
}

TEST_CASE_FIXTURE(Contract, "a span can be extended, split, dropped and forgotten") {
  apply({.put_spans = {{{{}, at(1)}, {1}}}});
  apply({.put_spans = {{{{}, at(4)}, {1, 4}}}});
  CHECK(store().spans_upto(at(1), 9).empty());
  apply({.put_spans = {{{{}, at(2)}, {1}}, {{at(2), at(4)}, {4}}}});
  CHECK(ends_of(store().spans_after({}, 9)) == std::vector{at(2), at(4)});
  apply({.drop_spans = {Position{}}});
  CHECK(ends_of(store().spans_upto(at(4), 9)) == std::vector{at(4)});
  apply({.forget_spans = true, .put_spans = {{{at(4), at(5)}, {5}}}});
  CHECK(ends_of(store().spans_upto(at(5), 9)) == std::vector{at(5)});
}

TEST_CASE_FIXTURE(Contract,
                  "buckets come in pages that end with the last, and keep their rows when split or merged") {
  apply({.put_buckets = {{.id = 1}}, .put_rows = {{"a", 1, 10, "{}"}, {"b", 1, 20, "{ }"}}});
  CHECK(store().buckets_after({}, 9).size() == 1);
  apply({.put_buckets = {{{}, at(5), 2}, {at(5), {}, 1}}, .move_rows = {{"a", 2}}});
  CHECK(ends_of(store().buckets_after({}, 1)) == std::vector{at(5)});
  CHECK(store().fingerprints_of(store().buckets_after({}, 9)) == std::vector<Fingerprints>{{10}, {20}});
  CHECK(store().buckets_after(at(5), 9).at(0).digest == Digest{1, 20});

  apply({.put_buckets = {{.id = 2}}, .merge_buckets = {{1, 2}}});
  CHECK(store().buckets_after(at(5), 9).empty());
  const std::vector<Bucket> merged = store().buckets_after({}, 9);
  CHECK(merged.at(0).digest == Digest{2, 30});
  CHECK(merged.at(0).bytes == 5);
  CHECK(sorted(store().fingerprints_of(merged).at(0)) == Fingerprints{10, 20});
}

TEST_CASE_FIXTURE(Contract, "copied rows come in the order asked for, up to a size") {
  const std::string odd("a\0\xff", 3);
  apply({.put_rows = {{odd, 3, -1, "{\"a\":1}", true}, {"b", no_bucket, 2, ""}}});
  const Keys keys{"b", "missing", odd, "b"};
  const auto rows = store().copied_rows(keys, no_limit);
  REQUIRE(rows.size() == 4);
  CHECK((rows[0]->json.empty() && !rows[0]->never_read && !rows[1]));
  CHECK((rows[2]->key == odd && rows[2]->bucket == 3 && rows[2]->fingerprint == -1 && rows[2]->never_read));
  CHECK(rows[2]->json == "{\"a\":1}");
  CHECK(store().copied_rows(keys, 7).size() == 4);
  CHECK(store().copied_rows(keys, 0).size() == 3);
  CHECK(store().copied_rows({}, 0).empty());
}

TEST_CASE_FIXTURE(Contract, "the rows that a bucket does not keep are listed in pages, as bytes sort") {
  apply({.put_buckets = {{.id = 1}},
         .put_rows = {{"a", 1, 1}, {"\xc3", 1, 2}, {"B", 1, 3}, {"c", 1, 4}},
         .trim_buckets = {{1, {"c"}}}});
  CHECK(store().keys_without_bucket("", 2) == Keys{"B", "a"});
  CHECK(store().keys_without_bucket("a", 2) == Keys{"\xc3"});
  CHECK(store().buckets_after({}, 9).at(0).digest == Digest{1, 4});
}

TEST_CASE_FIXTURE(Contract, "a table sees nothing of another's, and can forget its copy alone") {
  apply({.put_spans = {{{{}, at(1)}, {1}}}, .put_buckets = {{.id = 1}}, .put_rows = {{"a"}}});
  CHECK(!other_table().load().progress);
  CHECK(other_table().spans_after({}, 9).empty());
  const auto has_no_copy = [](CursorStore& table) {
    return table.buckets_after({}, 9).empty() && table.keys_without_bucket("", 9).empty() &&
           !table.copied_rows(Keys{"a"}, no_limit).at(0);
  };
  CHECK(has_no_copy(other_table()));
  apply({.forget_copy = true});
  CHECK(has_no_copy(store()));
  CHECK(store().spans_after({}, 9).size() == 1);
}

TEST_CASE_FIXTURE(Contract, "under random edits, each bucket's digest and size are those of its rows") {
  apply({.put_buckets = {{{}, at(1), 1}, {at(1), at(2), 2}, {at(2), {}, 3}}});
  std::mt19937_64 random(1);
  const auto any_key = [&] { return std::to_string(random() % 12); };
  const auto any_bucket = [&] { return static_cast<std::int64_t>(random() % 4); };
  std::map<std::string, CopiedRow> model;
  for (int step = 0; step < 300; ++step) {
    CursorEdit edit{.move_rows = {{any_key(), any_bucket()}}, .drop_rows = {any_key()}};
    for (int count = 0; count < 3; ++count)
      edit.put_rows.push_back(
          {any_key(), any_bucket(), static_cast<Fingerprint>(random()), std::string(random() % 9, 'x')});
    if (step % 5 == 0) edit.trim_buckets = {{2, {any_key()}}};

    for (const auto& [key, bucket] : edit.move_rows) {
      if (model.contains(key)) model[key].bucket = bucket;
    }
    for (const CopiedRow& row : edit.put_rows) model[row.key] = row;
    model.erase(edit.drop_rows[0]);
    for (auto& [key, row] : model) {
      if (step % 5 == 0 && row.bucket == 2 && key != edit.trim_buckets[0].second[0]) row.bucket = no_bucket;
    }
    apply(edit);

    const std::vector<Bucket> buckets = store().buckets_after({}, 9);
    const std::vector<Fingerprints> lists = store().fingerprints_of(buckets);
    for (std::size_t index = 0; index < 3; ++index) {
      Fingerprints expected;
      std::int64_t bytes = 0;
      for (const auto& [key, row] : model) {
        if (row.bucket != buckets.at(index).id) continue;
        expected.push_back(row.fingerprint);
        bytes += std::ssize(row.json);
      }
      REQUIRE(sorted(lists.at(index)) == sorted(expected));
      REQUIRE(buckets[index].digest == Digest::of(expected));
      REQUIRE(buckets[index].bytes == bytes);
    }
  }
}

TEST_CASE_FIXTURE(Contract, "numbers without a bucket are listed by their size") {
  apply({.put_rows = {{at(10).encode()}, {at(9).encode()}, {at(100).encode()}}});
  CHECK(store().keys_without_bucket("", 2) == Keys{at(9).encode(), at(10).encode()});
  CHECK(store().keys_without_bucket(at(10).encode(), 2) == Keys{at(100).encode()});
}

TEST_CASE_FIXTURE(Contract, "damaged rows are refused, and the copy can still be forgotten") {
  apply({.put_rows = {{"a", 1, 1, "{}"}}});
  damage_rows();
  CHECK_THROWS_AS(store().copied_rows(Keys{"a"}, no_limit), Damaged);
  apply({.forget_copy = true});
  CHECK(!store().copied_rows(Keys{"a"}, no_limit).at(0));
}

TEST_CASE_FIXTURE(Contract,
                  "under random edits of many rows of every size, the copy gives back what was put") {
  apply({.put_buckets = {{{}, at(1), 1}, {at(1), {}, 2}}});
  std::mt19937_64 random(2);
  constexpr int key_count = 600;
  const auto key = [](std::uint64_t number) {
    const int value = static_cast<int>(number % key_count);
    return value < 400 ? at(value).encode() : "key" + std::to_string(value);
  };
  const auto any_bucket = [&] { return static_cast<std::int64_t>(random() % 3); };
  const auto any_json = [&] {
    const std::size_t most = random() % 25 == 0 ? 12'000 : 400;
    return random() % 9 == 0 ? "" : std::to_string(random()) + std::string(random() % most, 'x');
  };
  Keys all_keys;
  for (int number = 0; number < key_count; ++number) all_keys.push_back(key(number));

  std::map<std::string, CopiedRow> model;
  for (int step = 0; step < 120; ++step) {
    CursorEdit edit;
    // The keys of a step are neighbours, or scattered.
    const std::uint64_t stride = random() % 2 == 0 ? 1 : 37;
    for (std::uint64_t next = random() % key_count, left = random() % 60; left > 0; --left, next += stride) {
      edit.put_rows.push_back(
          {key(next), any_bucket(), static_cast<Fingerprint>(random()), any_json(), random() % 2 == 0});
      edit.move_rows.emplace_back(key(random()), any_bucket());
    }
    for (std::uint64_t next = random() % key_count, left = random() % 60; left > 0; --left, next += stride)
      edit.drop_rows.push_back(key(next));
    for (const auto& [moved, bucket] : edit.move_rows) {
      if (model.contains(moved)) model[moved].bucket = bucket;
    }
    for (const CopiedRow& row : edit.put_rows) model[row.key] = row;
    for (const std::string& dropped : edit.drop_rows) model.erase(dropped);
    apply(edit);

    std::ranges::shuffle(all_keys, random);
    const std::size_t most_bytes = step % 2 == 0 ? no_limit : random() % 50'000;
    const auto rows = store().copied_rows(all_keys, most_bytes);
    std::size_t count = 0;
    for (std::size_t bytes = 0; count < all_keys.size() && bytes <= most_bytes; ++count) {
      const auto expected = model.find(all_keys[count]);
      REQUIRE(rows.at(count).has_value() == (expected != model.end()));
      if (!rows[count]) continue;
      const auto fields = [](const CopiedRow& row) {
        return std::tie(row.key, row.bucket, row.fingerprint, row.json, row.never_read);
      };
      REQUIRE((fields(*rows[count]) == fields(expected->second)));
      bytes += rows[count]->json.size();
    }
    REQUIRE(rows.size() == count);

    std::multiset<std::string> unplaced;
    std::map<std::int64_t, Fingerprints> placed;
    for (const auto& [name, row] : model) {
      placed[row.bucket].push_back(row.fingerprint);
      if (row.bucket == no_bucket) unplaced.insert(name);
    }
    std::multiset<std::string> listed;
    for (Keys page{""}; !(page = store().keys_without_bucket(page.back(), 25)).empty();)
      listed.insert(page.begin(), page.end());
    REQUIRE(listed == unplaced);
    for (const Bucket& bucket : store().buckets_after({}, 9)) {
      REQUIRE(bucket.digest == Digest::of(placed[bucket.id]));
      REQUIRE(sorted(store().fingerprints_of(std::span(&bucket, 1)).at(0)) == sorted(placed[bucket.id]));
    }
  }
}

TEST_CASE_FIXTURE(Contract, "remembered spans answer as the store does, whatever is saved") {
  RememberedSpans remembered(open_again());
  std::mt19937 random(26);
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  const auto bound = [](int value) { return value == 0 ? Position() : at(value); };
  const auto described = [](const std::vector<Span>& spans) {
    std::vector<std::tuple<std::string, std::string, bool, std::int64_t, std::uint64_t>> all;
    all.reserve(spans.size());
    for (const Span& span : spans)
      all.emplace_back(span.after.encode(), span.upto.encode(), span.dense, span.digest.count,
                       span.digest.sum);
    return all;
  };
  for (int step = 0; step < 600; ++step) {
    CAPTURE(step);
    const int bounds = step < 400 ? 8 : 90;
    CursorEdit edit{.forget_spans = below(60) == 0};
    if (below(4) == 0) edit.drop_spans.push_back(bound(below(bounds)));
    for (int puts = below(3); puts > 0; --puts) {
      const int after = below(bounds);
      const bool dense = below(3) == 0;
      edit.put_spans.push_back(
          {{bound(after), bound(below(9) == 0 ? 0 : after + 1 + below(5) / 4), dense, {below(5)}},
           Fingerprints(dense ? 0 : below(4), step)});
    }
    apply(edit);
    remembered.note_saved(edit);

    const Position from = bound(below(bounds));
    const int most = 1 + below(6);
    const std::vector<Span> spans = store().spans_after(from, most);
    REQUIRE(described(remembered.spans_after(from, most)) == described(spans));
    REQUIRE(described(remembered.spans_upto(from, most)) == described(store().spans_upto(from, most)));
    REQUIRE(remembered.fingerprints_of(spans) == store().fingerprints_of(spans));
    if (below(2) == 0) REQUIRE(remembered.rows_in_spans() == store().rows_in_spans());
  }
}

}  // namespace
}  // namespace rowcall
