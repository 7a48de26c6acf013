#include "cursor/watermark/watermarks.hpp"

#include <doctest/doctest.h>

#include <map>
#include <random>
#include <set>
#include <utility>

#include "cursor/progress.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

CursorValue value_of(std::int64_t value) {
  return std::to_string(value);
}

// Like a poll's, this order throws for a value that was not ranked beforehand.
CursorOrder numeric_order(const Watermarks& watermarks, std::vector<CursorValue> values = {}) {
  for (const CursorValue& value : watermarks.values()) values.push_back(value);
  CursorOrder order;
  for (const CursorValue& value : values) {
    if (value) order.ranks[*value] = std::stoll(*value);
  }
  return order;
}

// One rule at a time: each case fails if its rule is taken out of the watermarks.
struct Script {
  CursorOrder order;
  Watermarks watermarks = {.top = value_of(0), .safe = value_of(0)};
  Duration lookback{0};
  Time clock;

  // Gives the value from which the poll has to read, and does that read.
  CursorValue poll(std::int64_t maximum, const Activity& activity = {}, const CursorValue& clock_floor = {}) {
    order = numeric_order(watermarks, {value_of(maximum), clock_floor});
    watermarks.advance({value_of(maximum), clock += 1s, clock_floor}, activity, lookback, order);
    return std::exchange(watermarks.reread_from, std::nullopt).value_or(CursorValue("nothing to reread"));
  }
};

Activity open(const std::string& id, std::optional<std::int64_t> pid = 1) {
  return {.open = {{id, pid}}};
}

Activity standby(std::int64_t xmin, std::int64_t xmax) {
  return {.standby = true, .xmin = xmin, .xmax = xmax};
}

TEST_CASE_FIXTURE(Script, "a poll reads from the previous safe, for transactions that came and went") {
  CHECK(poll(10) == value_of(0));
  CHECK(poll(20) == value_of(10));
}

TEST_CASE_FIXTURE(Script,
                  "an open transaction costs nothing until it ends, and is then reread from its floor") {
  poll(10);
  poll(20, open("3/1"));
  CHECK(poll(30, open("3/1")) == value_of(20));
  CHECK(watermarks.lowest(order) == value_of(10));
  CHECK(poll(40) == value_of(10));
  CHECK(watermarks.lowest(order) == value_of(40));
}

TEST_CASE_FIXTURE(Script, "a delete does not lower the top") {
  poll(10);
  poll(4);
  CHECK(watermarks.top == value_of(10));
  CHECK(watermarks.safe == value_of(10));
}

TEST_CASE_FIXTURE(Script, "an unfinished read is taken up again") {
  watermarks.advance({value_of(10), clock}, {}, lookback, numeric_order(watermarks, {value_of(10)}));
  CHECK(poll(20) == value_of(0));
}

TEST_CASE_FIXTURE(Script, "preparing a transaction does not end it") {
  poll(10);
  poll(20, open("3/1"));
  CHECK(poll(30, open("3/1", std::nullopt)) == value_of(20));
  CHECK(poll(40) == value_of(10));
}

TEST_CASE_FIXTURE(Script, "a prepared transaction that outlived a restart takes the lowest floor") {
  poll(10);
  poll(20, open("3/1", std::nullopt));
  poll(30, open("-1/700", std::nullopt));
  poll(40, open("-1/700", std::nullopt));
  CHECK(poll(50) == value_of(10));
}

TEST_CASE_FIXTURE(Script, "the same id under another pid is another transaction") {
  poll(10);
  poll(20, open("3/1", 1));
  CHECK(poll(30, open("3/1", 2)) == value_of(10));
}

TEST_CASE_FIXTURE(Script, "safe is the top of the newest poll that is lookback older") {
  lookback = 2s;
  poll(10);
  poll(20);
  CHECK(watermarks.safe == value_of(0));
  poll(30);
  CHECK(watermarks.safe == value_of(10));
}

TEST_CASE_FIXTURE(Script, "safe rises only to a top that was seen before the transactions were listed") {
  poll(10, {.clock = clock});
  CHECK(watermarks.safe == value_of(0));
  poll(20, {.clock = clock});
  CHECK(watermarks.safe == value_of(0));
  poll(30, {.clock = clock + 1ms});
  CHECK(watermarks.safe == value_of(20));
}

TEST_CASE_FIXTURE(Script, "a reading from before a transaction was first seen cannot show its end") {
  const Time seen(1h);
  poll(10, {.open = {{"3/1", 1, seen}}});
  CHECK(watermarks.is_ahead_of({.asked = seen}));
  CHECK_FALSE(watermarks.is_ahead_of({.open = {{"3/1", 1}}, .asked = seen}));
  CHECK_FALSE(watermarks.is_ahead_of({.asked = seen + 1ms}));
}

TEST_CASE_FIXTURE(Script, "for a timestamp, safe is the lesser of the top and the clock's floor") {
  poll(10, {}, value_of(7));
  CHECK(watermarks.safe == value_of(7));
  poll(10, {}, value_of(15));
  CHECK(watermarks.safe == value_of(10));
}

TEST_CASE_FIXTURE(Script, "a standby holds a poll's floor until xmin reaches that poll's xmax") {
  poll(10, standby(100, 100));
  poll(20, standby(100, 105));
  CHECK(poll(30, standby(104, 110)) == value_of(20));
  CHECK(poll(40, standby(105, 110)) == value_of(10));
}

TEST_CASE_FIXTURE(Script, "a writer seen on the primary is still held for after a move to the standby") {
  poll(10);
  poll(20, open("3/1"));
  poll(30, standby(100, 105));
  poll(40, standby(100, 105));
  CHECK(poll(50, standby(105, 105)) == value_of(10));
}

TEST_CASE_FIXTURE(Script, "the watermarks stay small however many polls there are") {
  lookback = 1h;
  for (int count = 1; count <= 10'000; ++count) poll(count, standby(0, count));
  CHECK(watermarks.past_tops.size() <= 17);
  CHECK(watermarks.standby_floors.size() == 16);
}

// Writers act at random between the steps of each poll. Reads are cut short, the agent crashes, and what was
// taken below the lowest watermark is forgotten.
class Simulation {
 public:
  Simulation(unsigned seed, bool by_clock) : random_(seed), by_clock_(by_clock) {}

  void run() {
    for (int count = 0; count < 120; ++count) poll(true);
    for (auto& [id, writer] : writers_) committed_.insert(writer.rows.begin(), writer.rows.end());
    writers_.clear();
    poll(false);
    for (const Row& row : committed_) REQUIRE(delivered_[row] == 1);
    REQUIRE(delivered_.size() == committed_.size());
  }

 private:
  using Row = std::pair<std::int64_t, int>;  // Cursor and key.
  static constexpr std::int64_t lookback = 40;

  struct Writer {
    std::int64_t began = 0;
    std::optional<std::int64_t> pid;
    std::vector<Row> rows;
  };

  bool chance(unsigned percent) { return random_() % 100 < percent; }
  // Ten ticks share a timestamp, so there are ties.
  Row draw(std::int64_t time) { return {by_clock_ ? time / 10 : ++sequence_, ++last_key_}; }

  void let_writers_act() {
    for (unsigned left = random_() % 6; left > 0; --left) {
      clock_ += static_cast<std::int64_t>(random_() % 8);
      std::erase_if(drawn_early_, [&](const auto& drawn) { return clock_ - drawn.first > lookback; });
      if (chance(10)) drawn_early_.emplace_back(clock_, draw(clock_));
      if (writers_.size() < 6 && chance(50)) begin_writer();
      if (chance(1)) restart_server();
      if (!writers_.empty()) act(std::next(writers_.begin(), static_cast<long>(random_() % writers_.size())));
    }
  }

  void begin_writer() {
    Writer& writer = writers_["3/" + std::to_string(++last_id_)] = {clock_, last_id_};
    if (drawn_early_.empty() || chance(70)) return;
    writer.rows.push_back(drawn_early_.front().second);
    drawn_early_.erase(drawn_early_.begin());
  }

  void act(std::map<std::string, Writer>::iterator entry) {
    Writer& writer = entry->second;
    const bool slow = writer.began % 7 == 0;
    if (chance(slow ? 3 : 35)) {
      if (chance(85)) committed_.insert(writer.rows.begin(), writer.rows.end());
      writers_.erase(entry);
    } else if (chance(8)) {
      writer.pid.reset();
    } else if (writer.pid) {
      writer.rows.push_back(draw(writer.began));
    }
  }

  void restart_server() {
    std::map<std::string, Writer> prepared;
    for (const auto& [id, writer] : writers_) {
      if (!writer.pid) prepared[id.starts_with("-1/") ? id : "-1/" + id] = writer;
    }
    writers_ = prepared;
  }

  void poll(bool disturbed) {
    const auto meanwhile = [&] {
      if (disturbed) let_writers_act();
    };
    Watermarks watermarks = Progress::decode(saved_).cursor->watermarks;
    meanwhile();
    // A reading may serve several polls.
    if (!disturbed || chance(60) || activity_.clock == Time::max()) {
      activity_ = {.clock = Time(Duration(clock_))};
      meanwhile();
      for (const auto& [id, writer] : writers_) activity_.open.push_back({id, writer.pid});
    }
    meanwhile();
    ColumnMaximum maximum{committed_.empty() ? CursorValue() : value_of(committed_.rbegin()->first),
                          Time(Duration(clock_))};
    if (by_clock_)
      maximum.clock_floor = value_of((activity_.clock.time_since_epoch().count() - lookback) / 10);
    meanwhile();
    CursorOrder order = numeric_order(watermarks, {maximum.value, maximum.clock_floor});
    watermarks.advance(maximum, activity_, Duration(lookback), order);
    if (disturbed && chance(5)) return;

    for (const Row& row : committed_) order.ranks[*value_of(row.first)] = row.first;
    const CursorValue from = watermarks.reread_from.value_or(CursorValue());
    watermarks.reread_from.reset();
    for (const Row& row : std::set(committed_)) {
      if (order.below(value_of(row.first), from) || order.below(watermarks.top, value_of(row.first)))
        continue;
      if (taken_.contains(row)) continue;
      if (disturbed && chance(10)) {
        watermarks.reread_from = value_of(row.first);
        break;
      }
      taken_.insert(row);
      ++delivered_[row];
    }
    std::erase_if(taken_,
                  [&](const Row& row) { return order.below(value_of(row.first), watermarks.lowest(order)); });
    watermarks.drop_implied_reread();
    saved_ = Progress{.cursor = CursorProgress{.watermarks = watermarks}}.encode();
  }

  std::mt19937 random_;
  bool by_clock_;
  std::int64_t clock_ = 1000;
  std::int64_t sequence_ = 0;
  int last_key_ = 0;
  int last_id_ = 0;
  std::map<std::string, Writer> writers_;
  std::vector<std::pair<std::int64_t, Row>> drawn_early_;
  std::set<Row> committed_;
  Activity activity_;

  std::string saved_ = Progress{.cursor = CursorProgress()}.encode();
  std::set<Row> taken_;
  std::map<Row, int> delivered_;
};

TEST_CASE("under random writers, every committed row is taken exactly once") {
  for (unsigned seed = 1; seed <= 60; ++seed) {
    CAPTURE(seed);
    Simulation(seed, seed % 2 == 0).run();
  }
}

}  // namespace
}  // namespace rowcall
