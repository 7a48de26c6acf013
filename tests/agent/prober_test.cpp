#include "agent/delivery/prober.hpp"

#include <doctest/doctest.h>

#include "agent/delivery/splitter.hpp"
#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

struct Probed {
  using Try = Prober::Try;
  using Verdict = Prober::Verdict;

  state::Probing saved;
  Prober prober{saved, false};

  Verdict refuse(std::int64_t position, bool asks_for_pause = false) {
    return prober.refused({prober.next(), position, position, asks_for_pause});
  }

  // Each entity is one letter, or a space for none.
  std::string candidates_in(std::string_view entities) const {
    Prober::Runs ready;
    for (const char letter : entities)
      ready.push_back({std::ssize(ready) + 1, event_of(letter == ' ' ? "" : std::string{letter}, "")});
    std::string positions;
    for (const auto run : prober.candidates(ready)) positions += std::to_string(run->position);
    return positions;
  }
};

TEST_CASE_FIXTURE(Probed, "the second refusal brings a near and a far probe, and then the order again") {
  refuse(1);
  CHECK(prober.next() == Try::in_order);
  refuse(1);
  CHECK(prober.next() == Try::near_probe);
  CHECK(candidates_in("xxyy  z") == "3567");
  refuse(3);
  CHECK(prober.next() == Try::far_probe);
  CHECK(candidates_in("xxyy  z") == "765");
  refuse(7);
  CHECK(prober.next() == Try::in_order);
  CHECK(refuse(1) == Verdict::outage);
  CHECK(candidates_in("xxyy  z") == "567");
  prober.start_over();
  CHECK(candidates_in("xxyy  z") == "3567");
  prober.start_over();
  CHECK(prober.next() == Try::in_order);
}

TEST_CASE_FIXTURE(Probed, "tries that were in flight together count as one refusal") {
  refuse(1);
  prober.refused({.first = 2, .last = 2, .was_in_pause = true});
  CHECK(prober.next() == Try::in_order);
}

TEST_CASE_FIXTURE(Probed, "a probe that gets through lets up to ten earlier events be blamed") {
  prober.probe_got_through(50);
  CHECK(refuse(1) == Verdict::outage);
  CHECK(prober.refused({.first = 1, .last = 4}) == Verdict::split);
  for (std::int64_t position = 1; position <= 10; ++position) CHECK(refuse(position) == Verdict::blame);
  CHECK(refuse(11) == Verdict::outage);
  prober.probe_got_through(12);
  CHECK(refuse(51) == Verdict::outage);
  CHECK(refuse(11) == Verdict::outage);
}

TEST_CASE_FIXTURE(Probed, "a suspect goes first after more pauses than the probe has waited") {
  for (int pause = 0; pause < 2; ++pause) refuse(1);
  prober.probe_got_through(2);
  for (int pause = 0; pause < 3; ++pause) {
    CHECK(refuse(1, true) == Verdict::outage);
    CHECK(prober.next() == Try::in_order);
  }
  CHECK(refuse(1) == Verdict::blame);
}

TEST_CASE_FIXTURE(
    Probed, "one probe follows each of the suspect's turns, and the twelfth that gets through ends them") {
  for (int pause = 0; pause < 2; ++pause) refuse(1);
  prober.probe_got_through(2);
  refuse(1);
  CHECK(prober.next() == Try::near_probe);
  refuse(3);
  CHECK(prober.next() == Try::in_order);
  for (std::int64_t position = 20; position > 9; --position) {
    CHECK(refuse(1) == Verdict::outage);
    CHECK(prober.next() == Try::far_probe);
    prober.probe_got_through(position);
  }
  CHECK(refuse(1) == Verdict::blame);
}

TEST_CASE_FIXTURE(Probed, "a newcomer is probed ahead of time, but only once in a pause") {
  for (int pause = 0; pause < 2; ++pause) refuse(1);
  prober.start_over();
  CHECK(prober.awaits_newcomer());
  prober.refused({.kind = Try::repeat, .first = 1, .last = 1, .was_in_pause = true});
  CHECK(prober.next() == Try::near_probe);
  refuse(2);
  prober.start_over();
  CHECK_FALSE(prober.awaits_newcomer());
  refuse(1);
  refuse(2);
  prober.start_over();
  CHECK(prober.awaits_newcomer());
}

TEST_CASE_FIXTURE(Probed, "from cron, a suspect gets another run only if the receiver speaks of its rate") {
  Prober impatient(saved, true);
  impatient.probe_got_through(2);
  CHECK(impatient.refused({.first = 1, .last = 1}) == Verdict::blame);
  impatient.probe_got_through(2);
  CHECK(impatient.refused({.first = 1, .last = 1, .names_rate = true}) == Verdict::outage);
  CHECK(impatient.refused({.first = 1, .last = 1, .names_rate = true}) == Verdict::blame);
}

TEST_CASE_FIXTURE(Probed, "without a back-off to wait for, a single event is repeated at once") {
  Prober impatient(saved, true);
  SUBCASE("one event") {
    impatient.refused({.first = 1, .last = 1});
    CHECK(impatient.next() == Try::repeat);
    impatient.refused({Try::repeat, 1, 1, false, true});
    CHECK(impatient.next() == Try::near_probe);
  }
  SUBCASE("but not if the receiver has asked for a pause") {
    impatient.refused({.first = 1, .last = 1, .asks_for_pause = true});
    CHECK(impatient.next() == Try::in_order);
  }
}

TEST_CASE("a split batch is tried in halves that take in no later event") {
  Splitter splitter;
  splitter.split(std::vector<std::int64_t>{3, 5, 6, 9, 12});
  CHECK_FALSE(splitter.separates(3, 5));
  CHECK(splitter.separates(5, 6));
  CHECK_FALSE(splitter.separates(6, 12));
  CHECK(splitter.separates(12, 13));
  splitter.forget_before(12);
  CHECK(splitter.is_splitting());
  splitter.forget_before(13);
  CHECK_FALSE(splitter.is_splitting());
}

}  // namespace
}  // namespace rowcall::testing
