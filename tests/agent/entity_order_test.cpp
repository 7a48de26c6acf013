#include "agent/delivery/entity_order.hpp"

#include <doctest/doctest.h>

#include "agent/state/codecs/event_codec.hpp"
#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

using enum EntityOrder::Turn;

state::Run run_of(const std::string& entity, std::int64_t position) {
  return {position, event_of(entity, "{}")};
}

EntityOrder with_empty_store(std::size_t concurrency, bool fails_singly) {
  EntityOrder order(concurrency, fails_singly);
  order.learn_whether_any_wait(false);
  return order;
}

TEST_CASE("a row that moves to another entity waits for its earlier run, and that entity for it") {
  const auto run_of_row = [](std::size_t row, const std::string& entity, std::int64_t position) {
    state::Run run = run_of(entity, position);
    run.row_hash = row;
    return run;
  };
  EntityOrder order = with_empty_store(1, false);
  order.join_try(run_of_row(1, "x", 1));
  CHECK(order.turn_of(run_of_row(1, "x", 2)) == now);
  CHECK(order.turn_of(run_of_row(1, "y", 2)) == after_try);
  order.pass_over(run_of_row(1, "y", 2));
  CHECK(order.turn_of(run_of_row(2, "y", 3)) == after_try);
  order.pass_over(run_of_row(2, "y", 3));
  CHECK(order.turn_of(run_of_row(2, "z", 4)) == after_try);
  CHECK(order.turn_of(run_of_row(3, "z", 4)) == now);
  order.close_try();
  order.leave_try(run_of_row(1, "x", 1));
  CHECK(order.turn_of(run_of_row(1, "y", 2)) == now);
}

TEST_CASE("an entity's runs may share a try, but are never in two") {
  EntityOrder order = with_empty_store(4, false);
  order.join_try(run_of("x", 1));
  CHECK(order.turn_of(run_of("x", 2)) == now);
  order.close_try();
  CHECK(order.turn_of(run_of("x", 2)) == after_try);
  CHECK(order.turn_of(run_of("y", 3)) == now);
  order.leave_try(run_of("x", 1));
  CHECK(order.turn_of(run_of("x", 2)) == now);
}

TEST_CASE("a try whose events fail singly takes one run of an entity") {
  EntityOrder order = with_empty_store(1, true);
  order.join_try(run_of("x", 1));
  order.join_try(run_of("", 2));
  CHECK(order.turn_of(run_of("x", 3)) == after_try);
  CHECK(order.turn_of(run_of("", 4)) == now);
}

TEST_CASE("a run that will be retried holds back the later ones, and a failed one does not") {
  EntityOrder order = with_empty_store(1, false);
  state::Run failed = run_of("y", 1);
  failed.failed = true;
  order.note_kept(failed);
  order.note_kept(run_of("x", 5));
  CHECK(order.turn_of(run_of("x", 4)) == now);
  CHECK(order.turn_of(run_of("x", 6)) == behind_saved_run);
  CHECK(order.turn_of(run_of("y", 7)) == now);
}

TEST_CASE("the store is asked about a group once, and again after a save that touches it") {
  EntityOrder order(1, false);
  const std::string x = state::group_of(event_of("x", ""));
  CHECK(order.turn_of(run_of("x", 6)) == unknown);
  order.learn_first_waiting({x, state::group_of(event_of("y", ""))}, {{x, 5}});
  CHECK(order.turn_of(run_of("x", 5)) == now);
  CHECK(order.turn_of(run_of("x", 6)) == behind_saved_run);
  order.note_saved({.removed = {run_of("x", 5)}});
  CHECK(order.turn_of(run_of("x", 6)) == unknown);
  CHECK(order.turn_of(run_of("y", 7)) == now);
}

}  // namespace
}  // namespace rowcall::testing
