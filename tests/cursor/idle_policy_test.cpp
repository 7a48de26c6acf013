#include "cursor/idle/idle_policy.hpp"

#include <doctest/doctest.h>

namespace rowcall {
namespace {

using namespace std::chrono_literals;
using enum IdlePolicy::Verdict;

// A table that went idle at the snapshot "1", with its maximum at 7.
struct Idle {
  TableSpec spec;
  IdlePolicy policy{spec};
  Stopwatch::time_point steady{1000h};
  Time wall{1000h};
  ActivityReading activity{.server = {.xmax = 5, .life = {"monday"}}, .snapshot = "1", .sent = steady};

  explicit Idle(const std::string& name = "t") : spec{pg::QualifiedName::parse(name)} { poll_ends(); }

  void poll_ends(bool trusts_statistics = false, std::optional<CursorValue> maximum = "7") {
    policy.wake();
    policy.note_read(activity.snapshot);
    policy.note_idle(
        {activity.server, activity.snapshot, activity.others, wall, std::move(maximum), trusts_statistics},
        steady);
  }
  IdlePolicy::Due due() const { return {std::make_shared<ActivityReading>(activity), steady, wall}; }
  IdlePolicy::Verdict verdict() const { return policy.judge(due()); }
  IdlePolicy::Verdict top_is(std::size_t hash, bool is_complete = true) {
    return policy.judge_top(due(), TopDigest{hash, is_complete, steady});
  }
  // Another table gets a commit, and the poll that follows the first check of the top finds nothing.
  void learn_top() {
    activity.snapshot = "2";
    REQUIRE(top_is(11) == poll);
    poll_ends();
    activity.snapshot = "3";
  }
};

TEST_CASE_FIXTURE(Idle, "a database that shows the same is not polled, until the poller says otherwise") {
  wall += 1h;
  CHECK(verdict() == skip);
  policy.wake();
  CHECK(verdict() == poll);
}

TEST_CASE_FIXTURE(Idle, "a server that may have gone back is polled, whatever its snapshot") {
  SUBCASE("restarted") {
    activity.server.life.started = "tuesday";
  }
  SUBCASE("with lower ids") {
    activity.server.xmax = 4;
  }
  SUBCASE("a standby") {
    activity.server.standby = true;
  }
  CHECK(verdict() == poll);
}

TEST_CASE_FIXTURE(Idle, "any sign of a commit calls for a check of the top, or else a poll") {
  SUBCASE("a commit") {
    activity.snapshot = "2";
  }
  SUBCASE("a transaction that may lock the table") {
    activity.others = "3/1";
  }
  SUBCASE("a reading from before the poll was due") {
    steady += 1ms;
  }
  CHECK(verdict() == check_top);
  activity.snapshot = "3";
  poll_ends(false, std::nullopt);
  activity.snapshot = "4";
  CHECK(verdict() == poll);
}

TEST_CASE_FIXTURE(Idle, "a late commit is polled for, since it lies below the top") {
  IdlePolicy::Due late = due();
  late.has_late_commit = true;
  CHECK(policy.judge(late) == poll);
}

TEST_CASE_FIXTURE(Idle, "a top counts as unchanged only against one that was checked before the last poll") {
  learn_top();
  CHECK(top_is(11) == skip);
  CHECK(policy.last_snapshot() == "3");
  CHECK(policy.judge_top(due(), std::nullopt) == poll);
  CHECK(top_is(12) == poll);
  poll_ends(false, "8");
  CHECK(top_is(12) == poll);
}

TEST_CASE_FIXTURE(Idle, "checks of the top end after a minute, at rest, and with too many rows there") {
  learn_top();
  CHECK(verdict() == check_top);
  SUBCASE("a minute") {
    wall += 61s;
  }
  SUBCASE("at rest") {
    for (int checks = 0; checks < 10; ++checks) CHECK(top_is(11) == skip);
  }
  SUBCASE("too many") {
    top_is(12, false);
  }
  CHECK(verdict() == poll);
}

TEST_CASE_FIXTURE(Idle, "one check of a pattern's table holds while the database shows the same") {
  spec.is_match = true;
  learn_top();
  CHECK(top_is(11) == skip);
  CHECK(verdict() == skip);
  activity.snapshot = "4";
  CHECK(verdict() == check_top);
}

TEST_CASE_FIXTURE(Idle, "a top that the poll itself has checked needs no further poll") {
  policy.note_idle({activity.server, "1", "", wall, "7", false, TopDigest{11, true, steady}}, steady);
  activity.snapshot = "2";
  CHECK(top_is(11) == skip);
  CHECK(top_is(12) == poll);
}

TEST_CASE("the whole polls of many tables are spread evenly, also after a quiet hour") {
  constexpr int tables = 3000;
  std::map<int, int> polls_by_minute;
  for (int number = 0; number < tables; ++number) {
    Idle table("t" + std::to_string(number));
    table.activity.idle_tables = tables;
    table.learn_top();
    table.wall += 1h;
    int minutes = 0;
    for (; table.verdict() == check_top && minutes < 10; ++minutes, table.wall += 1min) {
      table.top_is(11);
      table.activity.snapshot += "+";
    }
    ++polls_by_minute[minutes];
  }
  CHECK(polls_by_minute.size() == 5);
  for (int minute = 1; minute <= 5; ++minute) CHECK(polls_by_minute[minute] > tables / 7);
}

TEST_CASE_FIXTURE(Idle, "a poll that went by the statistics is repeated until those must have caught up") {
  activity.snapshot = "2";
  poll_ends(true);
  CHECK(verdict() == poll);
  activity.sent = steady += 15s;
  poll_ends(true);
  CHECK(verdict() == skip);
}

}  // namespace
}  // namespace rowcall
