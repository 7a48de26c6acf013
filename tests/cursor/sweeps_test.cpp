#include <doctest/doctest.h>

#include <random>

#include "cursor/catalog/row_condition.hpp"
#include "cursor/compare/folded_rows.hpp"
#include "cursor/compare/sweep_pace.hpp"
#include "cursor/compare/sweep_record.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a condition depends only on its row if it compares columns with constants") {
  const std::vector<std::string> columns{"status", "Total", "now", "ts"};
  for (const char* steady :
       {"", "status IN ('new', 'it''s known') AND \"Total\" > 1.5e3", "STATUS IS NOT NULL",
        "lower(status) LIKE 'a%'", "ts >= '2020-01-01'::timestamptz", "now"})
    CHECK_MESSAGE(depends_only_on_row(steady, columns), steady);
  for (const char* moving :
       {"ts < now()", "ts < now ()", "ts < current_date", "ts > 'Today 12:00'", "total > 1",
        "status IN (SELECT status FROM open)", "status = current_user", "\"f\"(status)",
        "status = '' -- it's\n OR ts < now() -- '", "ts < $$now$$", "ts::date < f()"})
    CHECK_MESSAGE(!depends_only_on_row(moving, columns), moving);
}

// A span of 2,000 rows, and what has become of them.
struct Fold {
  explicit Fold(unsigned seed) : random(seed), rows(2000) {
    for (ListedRow& row : rows) taken.push_back(row.fingerprint = static_cast<Fingerprint>(random()));
  }

  void insert(std::size_t count, ListedRow like, bool is_run = false) {
    for (std::size_t place = random() % rows.size(); count > 0; --count) {
      come.push_back(like.fingerprint = static_cast<Fingerprint>(random()));
      rows.insert(rows.begin() + static_cast<int>(is_run ? place : random() % rows.size()), like);
    }
  }
  void remove(std::size_t count) {
    while (count-- > 0) rows.erase(rows.begin() + static_cast<int>(random() % rows.size()));
  }
  void update(std::size_t count) {
    while (count-- > 0) rows[random() % rows.size()].was_written = true;
  }
  std::optional<Fingerprints> found() {
    std::optional<Fingerprints> found = new_rows_in_fold(Digest::of(taken), SetSketch::of(taken), rows);
    if (found) std::ranges::sort(*found);
    std::ranges::sort(come);
    return found;
  }
  bool is_told_exactly() { return found() == come; }

  std::mt19937_64 random;
  std::vector<ListedRow> rows;
  Fingerprints taken;
  Fingerprints come;
};

TEST_CASE("a folded span tells a few new rows from any number of edited ones") {
  int exact = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    Fold fold(seed);
    fold.remove(seed % 20);
    fold.update(seed * 5);
    fold.insert(1 + seed % 13, {.was_written = true});
    exact += static_cast<int>(fold.is_told_exactly());
    CHECK((!fold.found() || fold.is_told_exactly()));
  }
  CHECK(exact >= 199);
}

TEST_CASE("a folded span tells many new rows by their key, their version or their place") {
  Fold fold(1);
  SUBCASE("a higher key") {
    fold.remove(9);
    fold.update(900);
    fold.insert(500, {.was_written = true, .has_higher_key = true});
  }
  SUBCASE("written") {
    fold.remove(9);
    fold.update(9);
    fold.insert(500, {.was_written = true});
  }
  SUBCASE("a run, as of an attached partition") {
    fold.update(900);
    fold.insert(500, {}, true);
  }
  SUBCASE("none, after a purge") {
    fold.remove(900);
  }
  CHECK(fold.is_told_exactly());
}

TEST_CASE("a folded span makes no guess if many rows have come or gone, and others were updated") {
  Fold fold(1);
  fold.update(900);
  SUBCASE("come") {
    fold.insert(500, {.was_written = true});
  }
  SUBCASE("gone") {
    fold.remove(500);
    fold.insert(1, {.was_written = true});
  }
  CHECK(!fold.found());
}

TEST_CASE("the cells of a sketch stay as they were saved") {
  const Fingerprints cells = SetSketch::of({0}).cells();
  CHECK(std::ranges::count(cells, static_cast<Fingerprint>(0xe220a8397b1dcdaf)) == 4);
  CHECK(cells.at(0xa706dd2f4d197e6f % 24) != 0);
}

TEST_CASE("a sweep goes by versions from the lowest transaction that has ended since the last one began") {
  constexpr std::int64_t epoch = std::int64_t{3} << 32;
  const Time time(1000h);
  SweepRecord record;
  const auto horizon_at = [&](Uncommitted writers, const char* storage = "a", Duration later = 0s) {
    record.begin({.time = time + later, .writers = std::move(writers), .storage = storage});
    const std::int64_t horizon = record.horizon;
    record.end(time + later);
    return horizon;
  };
  CHECK(horizon_at({epoch + 10, {0xffffffff, 7}}) == 0);
  CHECK(horizon_at({epoch + 20, {0xffffffff, 7}}) == epoch + 10);
  CHECK(horizon_at({epoch + 30, {0xffffffff}}) == epoch + 7);
  CHECK(horizon_at({epoch + 40}) == epoch - 1);
  CHECK(horizon_at({epoch + 39}) == 0);
  CHECK(horizon_at({epoch + 50}, "b") == 0);
  CHECK(horizon_at({2 * epoch}, "b") == 0);
  CHECK(horizon_at({2 * epoch}, "b", 23h) == 2 * epoch);
  CHECK(horizon_at({2 * epoch}, "b", 25h) == 0);
  record.start_over();
  CHECK(horizon_at({2 * epoch}, "b", 25h) == 0);
}

struct Paced {
  using enum SweepPace::Evidence;

  std::optional<SweepNeed> after(Duration waited, SweepPace::Evidence evidence) const {
    return pace.need({Time(1000h) + waited, Time(1000h), evidence, every});
  }
  void sweep(Duration cost, SweepPace::Evidence evidence) {
    pace.note_work(cost);
    pace.note_end(evidence, true);
  }

  SweepPace pace;
  std::optional<Duration> every;
};

TEST_CASE_FIXTURE(Paced, "wrong guesses become rare, and a write ends that") {
  sweep(100ms, written);
  CHECK(after(0s, written) == SweepNeed::share);
  CHECK(after(0s, unreported) == SweepNeed::guess);
  sweep(100ms, unreported);
  CHECK(!after(9s, unreported));
  CHECK(after(10s, unreported) == SweepNeed::guess);
  for (int guess = 0; guess < 99; ++guess) sweep(100ms, unreported);
  CHECK(!after(299s, unreported));
  CHECK(after(5min, unreported) == SweepNeed::now);
  CHECK(after(-1s, unreported) == SweepNeed::now);
  CHECK(!after(24h, none));
  sweep(100ms, written);
  CHECK(after(0s, unreported) == SweepNeed::guess);
}

TEST_CASE_FIXTURE(Paced,
                  "a costly sweep at a set time waits for a write, or until it costs next to nothing") {
  every = 2s;
  sweep(700ms, written);
  CHECK(!after(1s, written));
  CHECK(after(2s, written) == SweepNeed::share);
  CHECK(after(2s, unknown) == SweepNeed::share);
  CHECK(!after(139s, unreported));
  CHECK(after(140s, unreported) == SweepNeed::share);
  sweep(10ms, unreported);
  CHECK(after(2s, unreported) == SweepNeed::share);
}

}  // namespace
}  // namespace rowcall
