#include "agent/delivery/waiting_tables.hpp"

#include <doctest/doctest.h>

namespace rowcall::testing {
namespace {

using namespace std::chrono_literals;

state::Run run_in_table(const std::string& table, std::int64_t position, int tries = 0) {
  return {.position = position,
          .event = {.origin = std::make_shared<const Origin>(Origin{table})},
          .tries = tries};
}

TEST_CASE("one run of each waiting table is tried after growing pauses, and the others wait for it") {
  WaitingTables waiting;
  const Time time(1000h);
  CHECK(waiting.put_off(run_in_table("a", 1), "no target", time) == time + 250ms);
  CHECK(waiting.put_off(run_in_table("a", 1), "no index", time) == time + 500ms);
  CHECK(waiting.put_off(run_in_table("b", 2), "locked", time) == time + 250ms);
  CHECK(waiting.put_off(run_in_table("a", 3), "other", time) == time + 1h);
  // The store cannot wake a run that has had a try.
  CHECK(waiting.put_off(run_in_table("a", 4, 1), "other", time) == time + 1min);
  CHECK(waiting.reason().sentence == "no index");
  for (int turn = 0; turn < 20; ++turn) waiting.put_off(run_in_table("a", 1), "", time);
  CHECK(waiting.put_off(run_in_table("a", 1), "", time) == time + 1min);
}

TEST_CASE("a table's wait ends with any delivery, or with the end of the run that is tried") {
  WaitingTables waiting;
  waiting.put_off(run_in_table("a", 1), "why", Time());
  waiting.put_off(run_in_table("b", 2), "why", Time());
  CHECK_FALSE(waiting.note_end(run_in_table("c", 5), true));
  CHECK_FALSE(waiting.note_end(run_in_table("a", 3), false));
  CHECK(waiting.note_end(run_in_table("a", 3), true));
  CHECK_FALSE(waiting.empty());
  CHECK(waiting.note_end(run_in_table("b", 2), false));
  CHECK(waiting.empty());
  CHECK(waiting.reason().empty());
}

}  // namespace
}  // namespace rowcall::testing
