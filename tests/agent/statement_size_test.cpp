#include "agent/pipeline/statement_size.hpp"

#include <doctest/doctest.h>

namespace rowcall {
namespace {

using namespace std::chrono_literals;

std::size_t size_after(int statements, Stopwatch::duration round_trip, Stopwatch::duration per_query) {
  StatementSize size;
  for (int count = 0; count < statements; ++count)
    size.note_statement(round_trip + per_query * static_cast<int>(size.queries()));
  return size.queries();
}

TEST_CASE("cheap related queries soon go 200 to a statement, also over a long link") {
  CHECK(size_after(2, 1ms, 100us) == 200);
  CHECK(size_after(3, 30ms, 100us) == 200);
  CHECK(size_after(6, 200ms, 100us) == 200);
}

TEST_CASE("related queries that are slow to plan stay few") {
  CHECK(size_after(20, 1ms, 8ms) <= 20);
  CHECK(size_after(20, 1ms, 100ms) <= 9);
}

}  // namespace
}  // namespace rowcall
