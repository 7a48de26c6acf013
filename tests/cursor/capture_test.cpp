#include <doctest/doctest.h>

#include <random>

#include "cursor/capture/gaps.hpp"
#include "cursor/capture/polled_changes.hpp"

namespace rowcall::capture {
namespace {

const TablePart whole{1, "p", 0, "row", "truncate"};
const TablePart partition{2, "p0", 20, "row", "truncate"};

std::string gap_after(const std::vector<TablePart>& present, const std::string& kinds,
                      bool wants_deletes = true) {
  CaptureProgress progress{.parts = {whole, partition}};
  GapFinder finder(progress, wants_deletes);
  finder.begin(present);
  for (const char kind : kinds) finder.note({.xid = 7, .part = partition.oid, .kind = kind});
  finder.end();
  CHECK(progress.parts.size() == present.size());
  return progress.gap;
}

Change update(int from, int to) {
  const auto row = [](int value) { return R"({"id":1,"v":)" + std::to_string(value) + '}'; };
  return {EventKind::update, row(to), row(from)};
}

}  // namespace

TEST_CASE("a partition may go only if the last that was logged of it is a TRUNCATE") {
  CHECK(gap_after({whole}, "IDT").empty());
  CHECK(gap_after({whole}, "", false).empty());
  for (const std::string kinds : {"", "D", "TI"})
    CHECK(gap_after({whole}, kinds).find("p0 was detached") != std::string::npos);
}

TEST_CASE("a new file is a gap unless a trigger would have logged a TRUNCATE, or one has") {
  TablePart later = partition;
  ++later.file;
  CHECK(gap_after({whole, later}, "").empty());
  for (const std::string trigger : {"", "enabled again"}) {
    later.truncate_trigger = trigger;
    CHECK(gap_after({whole, later}, "I").find("p0 was truncated") != std::string::npos);
    CHECK(gap_after({whole, later}, "DTI").empty());
  }
}

TEST_CASE("whatever the last poll has seen of a row, the log leaves it as it is") {
  std::mt19937 random(1);
  for (int history = 0; history < 500; ++history) {
    std::vector<int> values{0};
    std::vector<Change> logged;
    for (auto steps = 1 + random() % 4; steps > 0; --steps) {
      const int next = static_cast<int>((values.back() + 1 + random() % 2) % 3);
      logged.push_back(update(values.back(), next));
      values.push_back(next);
    }
    const int seen = values[random() % values.size()];
    std::vector<Change> fired;
    if (seen != 0) fired.push_back(update(0, seen));
    PolledChanges polled({"id"});
    polled.add(fired);
    polled.drop_from(logged);
    fired.insert(fired.end(), logged.begin(), logged.end());
    CHECK(fired.back().row == update(0, values.back()).row);
    if (values.size() == 2) CHECK(fired.size() == 1);
  }
}

}  // namespace rowcall::capture
