#include "agent/runtime/admission.hpp"

#include <doctest/doctest.h>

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

}  // namespace
}  // namespace rowcall
