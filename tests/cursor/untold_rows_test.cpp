#include <doctest/doctest.h>

#include <map>
#include <random>

#include "core/event/json.hpp"
#include "cursor/poller.hpp"
#include "tests/cursor/simulation/memory_reader.hpp"
#include "tests/cursor/simulation/memory_store.hpp"

// A job that watches only inserts, on a table of which nearly all rows are below its `sweep_rows`.
namespace rowcall::simulation {
namespace {

using namespace std::chrono_literals;

constexpr int old_rows = 1200;

class LargeTable {
 public:
  explicit LargeTable(unsigned seed) : random_(seed) {
    spec_.sweep_rows = 20;
    spec_.folds_older_rows = true;
    server_.clock += 1h;
    for (std::int64_t at = 1; at <= old_rows; ++at) write({.id = 2 * at, .ts = at});
    poll_by("ts");
  }

  int below(std::size_t limit) { return static_cast<int>(random_() % limit); }

  void poll_by(const char* cursor) {
    spec_.cursor = pg::Identifier::from_catalog(cursor);
    poller_.emplace(spec_, reader_.emplace(server_, spec_, 30, [] {}), store_);
  }
  void poll(Duration later = 6min) {
    server_.clock += later;
    std::optional<std::int64_t> unlimited;
    reader_->use();
    for (auto batches = poller_->poll({reader_->steady_now(), unlimited, 5min});
         auto batch = batches.next();) {
      if (batch->checkpoint) store_.write(*batch->checkpoint);
      for (const Change& change : batch->changes)
        fired_.push_back(*Json::parse_member(change.row, "id")->as_int());
    }
  }
  void settle() {
    for (int polls = 0; polls < 8; ++polls) poll();
    REQUIRE(!poller_->progress().status().is_listing_old_rows);
  }

  void backdate(int rows, bool has_higher_key) {
    while (rows > 0) {
      const Row row{.id = has_higher_key ? ++highest_id_ : 2 * below(old_rows) + 1,
                    .ts = 1 + below(old_rows)};
      if (!come_.emplace(row.id, row).second) continue;
      write(row);
      --rows;
    }
  }
  void update(int rows) { change(rows, false); }
  void remove(int rows) { change(rows, true); }

  // No row has fired but a new one, and that once. Each other new row is among the untold.
  std::int64_t checked_untold() {
    std::map<std::int64_t, Row> unfired = come_;
    for (const std::int64_t id : fired_) REQUIRE(unfired.erase(id) == 1);
    const UntoldRows& untold = poller_->progress().untold;
    REQUIRE(untold.count >= std::ssize(unfired));
    REQUIRE(poller_->progress().status().doubt.has_value() == (untold.count > 0));
    for (const auto& [id, row] : unfired) {
      REQUIRE(server_.disk.rows.at(id).xmin >= untold.first_writer);
      if (untold.cursor.empty()) continue;
      const std::int64_t value = untold.cursor == "\"id\"" ? id : row.ts;
      REQUIRE((std::stoll(*untold.lowest) <= value && value <= std::stoll(*untold.highest)));
    }
    return untold.count;
  }
  const std::vector<std::int64_t>& fired() const { return fired_; }

 private:
  void write(Row row, bool deletes = false) {
    row.version = ++last_version_;
    server_.write(server_.open[1], row.id, deletes ? std::nullopt : std::optional(row));
    server_.end(1, true);
  }
  void change(int rows, bool deletes) {
    for (; rows > 0; --rows) {
      const auto found = server_.disk.rows.find(2 + 2 * below(old_rows - 50));
      if (found != server_.disk.rows.end()) write(found->second, deletes);
    }
  }

  std::mt19937 random_;
  MemoryServer server_;
  TableSpec spec_{pg::QualifiedName::parse("t")};
  MemoryStore store_;
  std::optional<MemoryReader> reader_;
  std::optional<Poller> poller_;
  int last_version_ = 0;
  std::int64_t highest_id_ = 2 * old_rows;
  std::map<std::int64_t, Row> come_;
  std::vector<std::int64_t> fired_;
};

TEST_CASE("an old row that is new fires or is in doubt, and one that was updated never fires") {
  for (unsigned seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    LargeTable table(seed);
    table.poll();
    if (seed % 3 == 0) table.settle();
    for (int round = 0; round < 3; ++round) {
      const auto some = [&] { return std::array{0, 3, 300}.at(table.below(3)); };
      table.backdate(some() / 2, table.below(2) == 0);
      table.update(some());
      table.remove(some());
      if (round == 1 && seed % 2 == 0) table.poll_by("id");
      table.poll();
    }
    table.settle();
    table.checked_untold();
  }
}

TEST_CASE("rows that are written during the first listing are told by their key, or by the statistics") {
  LargeTable table(1);
  table.poll();
  SUBCASE("a higher key") {
    table.backdate(40, true);
  }
  SUBCASE("only inserts") {
    table.backdate(40, false);
  }
  SUBCASE("only updates") {
    table.update(40);
  }
  table.settle();
  CHECK(table.checked_untold() == 0);
}

TEST_CASE("the first listing waits for the statistics, which may have yet to count an update") {
  LargeTable table(1);
  table.poll();
  table.backdate(40, false);
  table.poll();
  table.update(40);
  table.settle();
  CHECK(table.checked_untold() > 0);
}

TEST_CASE("an edit of the cursor fires the rows with a higher key, and doubts only those that were written") {
  LargeTable table(1);
  table.settle();
  table.backdate(5, true);
  int others = 0;
  SUBCASE("no other row") {}
  SUBCASE("others") {
    table.backdate(others = 4, false);
  }
  table.poll_by("id");
  table.settle();
  CHECK(table.checked_untold() + std::ssize(table.fired()) == 5 + others);
  CHECK(table.fired().size() >= 5);
}

}  // namespace
}  // namespace rowcall::simulation
