#include "agent/runtime/admission.hpp"

#include <doctest/doctest.h>

#include <deque>

namespace rowcall {
namespace {

using namespace std::chrono_literals;
using Approach = Admission::Approach;

struct Locks {
  Admission tables{30s};
  Stopwatch::time_point time{1000h};

  Admission::Attempt attempt(const std::string& table, bool may_wait = true) {
    return {tables, table, may_wait, time};
  }
};

TEST_CASE_FIXTURE(Locks, "one poll waits for a locked table, and the others stay away until it is free") {
  attempt("t").found_locked(time);
  auto first = attempt("t");
  CHECK(first.approach() == Approach::wait);
  CHECK(first.lock_timeout() == 0ms);
  time += 5s;
  CHECK(attempt("t").approach() == Approach::stay_away);
  CHECK(attempt("t").locked_for() == 5s);
  CHECK(attempt("u").approach() == Approach::try_briefly);
  first.found_free();
  CHECK(first.lock_timeout() > 0ms);
  CHECK(attempt("t").approach() == Approach::try_briefly);
  CHECK(attempt("t").locked_for() == 0s);
}

TEST_CASE_FIXTURE(Locks, "only two polls wait, and a further table is tried now and then") {
  for (const char* table : {"a", "b", "c"}) attempt(table).found_locked(time);
  const auto first = attempt("a");
  {
    const auto second = attempt("b");
    time += 4s;
    CHECK(attempt("c").approach() == Approach::try_briefly);
    CHECK(attempt("c").approach() == Approach::stay_away);
  }
  CHECK(attempt("c").approach() == Approach::wait);
}

TEST_CASE_FIXTURE(Locks, "nobody waits who may not, or once the lock has outlasted the timeout") {
  attempt("t").found_locked(time);
  time += 1s;
  CHECK(attempt("t", false).approach() == Approach::try_briefly);
  time += 30s;
  CHECK(attempt("t").approach() == Approach::try_briefly);
}

TEST_CASE_FIXTURE(Locks, "a lock that nobody has tried for long counts as a new one") {
  attempt("t").found_locked(time);
  time += 1h;
  CHECK(attempt("t").locked_for() == 0s);
}

struct Queue {
  std::string woken;
  std::deque<Admission::Ticket> tickets;
  // The queue is the process's, so each case begins after any rest that an earlier one has left.
  static inline Stopwatch::time_point last_start{1000h};
  Stopwatch::time_point time = last_start += 1000h;

  Queue() {
    for (const char name : {'0', '1', '2'}) tickets.emplace_back(true, [this, name] { woken += name; });
  }

  // The allowance is 800. A job that is refused ends its run, as a real one does.
  bool asks(int job, std::int64_t locks, const std::string& server = "a") try {
    tickets[job].take_turn(server, {.locks = locks, .per_session = 64, .capacity = 6400}, time);
    return true;
  } catch (const PutOff&) {
    tickets[job].end_run(time);
    return false;
  }
};

TEST_CASE_FIXTURE(Queue, "polls run together while their locks fit into the allowance") {
  CHECK(asks(0, 400));
  CHECK(asks(1, 400));
  CHECK_FALSE(asks(2, 65));
  tickets[0].end_run(time);
  CHECK(woken == "2");
  CHECK(asks(2, 65));
}

TEST_CASE_FIXTURE(Queue, "a large table holds up neither a small one nor another server") {
  CHECK(asks(0, 4000));
  CHECK(asks(1, 64));
  CHECK(asks(2, 4000, "b"));
}

TEST_CASE_FIXTURE(Queue, "turns come in the order of asking, after a rest as long as the last one") {
  CHECK(asks(0, 4000));
  CHECK_FALSE(asks(2, 4000));
  CHECK_FALSE(asks(1, 4000));
  tickets[0].end_run(time += 300ms);
  time += 299ms;
  CHECK_FALSE(asks(2, 4000));
  time += 1ms;
  CHECK_FALSE(asks(0, 4000));
  CHECK_FALSE(asks(1, 4000));
  CHECK(asks(2, 4000));
}

TEST_CASE_FIXTURE(Queue, "a job that runs without asking again gives up its place") {
  CHECK(asks(0, 4000));
  CHECK_FALSE(asks(1, 4000));
  CHECK_FALSE(asks(2, 4000));
  tickets[0].end_run(time);
  tickets[1].end_run(time);
  CHECK(woken == "12");
  CHECK(asks(2, 4000));
}

TEST_CASE_FIXTURE(Queue, "a long turn gives way, but only if someone waits") {
  CHECK(asks(0, 4000));
  CHECK_NOTHROW(tickets[0].give_way(time + 1h));
  CHECK_FALSE(asks(1, 4000));
  CHECK_NOTHROW(tickets[0].give_way(time + 1s));
  CHECK_THROWS_AS(tickets[0].give_way(time + 3s), PutOff);
  CHECK_FALSE(asks(0, 4000));
  CHECK(asks(1, 4000));
}

TEST_CASE_FIXTURE(Queue, "a job that was refused its larger table next waits for room for that one") {
  CHECK(asks(0, 100));
  CHECK(asks(1, 100));
  CHECK_FALSE(asks(1, 4000));
  CHECK_FALSE(asks(1, 100));
  tickets[0].end_run(time);
  CHECK(asks(1, 100));
  CHECK(asks(1, 4000));
}

}  // namespace
}  // namespace rowcall
