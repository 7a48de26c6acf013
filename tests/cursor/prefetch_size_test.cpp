#include <doctest/doctest.h>

#include "cursor/read/read_ahead.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

constexpr PageSize::Request page{2000, 4096};

struct Drain {
  int statements = 0;
  std::chrono::microseconds longest{};
  PrefetchSize::Request last;
};

// Each statement takes the fixed cost, and two microseconds for each row.
Drain drain(std::size_t rows, std::chrono::microseconds fixed, std::size_t row_bytes = 200,
            Duration timeout = 30s) {
  PrefetchSize sizes(timeout, [] { return SIZE_MAX; });
  sizes.note_row(row_bytes);
  Drain result;
  for (std::size_t read = 0; read < rows; read += result.last.rows) {
    result.last = sizes.next(page);
    const auto took = fixed + 2us * static_cast<std::int64_t>(result.last.rows);
    sizes.note_statement(result.last.rows, took);
    result.longest = std::max(result.longest, took);
    ++result.statements;
  }
  return result;
}

TEST_CASE("a near server with an index is read in short statements that fit in memory") {
  const Drain near = drain(1'000'000, 1ms);
  CHECK(near.last.rows == 8000);
  CHECK_FALSE(near.last.in_file);
  CHECK(near.last.rows * near.last.bytes_per_row <= PageSize::most_bytes);
}

TEST_CASE("a scan for each statement does not make ten times the rows take ten times the statements") {
  CHECK(drain(300'000, 30ms).statements <= 6);
  CHECK(drain(3'000'000, 300ms).statements <= 8);
  CHECK(drain(3'000'000, 300ms).last.in_file);
}

TEST_CASE("one large row makes only the next statements small") {
  PrefetchSize sizes(30s, [] { return SIZE_MAX; });
  for (const std::size_t bytes : {500'000, 200}) {
    sizes.note_row(bytes);
    sizes.note_statement(page.rows, 300ms);
    CHECK((sizes.next(page).rows == page.rows) == (bytes > 200));
  }
}

TEST_CASE("a temporary file takes no more than there is room for") {
  for (const std::size_t room : {0, 20'000'000}) {
    PrefetchSize sizes(30s, [room] { return room; });
    sizes.note_row(200);
    sizes.note_statement(100'000, 300ms);
    const PrefetchSize::Request next = sizes.next(page);
    CHECK(next.in_file == (room > 0));
    CHECK(next.rows * next.bytes_per_row <= std::max(room, PageSize::most_bytes));
  }
}

TEST_CASE("statements stay far below the time-out") {
  CHECK(drain(3'000'000, 300ms, 200, 4s).longest <= 1s);
  CHECK(drain(100'000, 900ms, 200, 1s).last.rows == page.rows);
}

TEST_CASE("large rows are read a page at a time") {
  CHECK(drain(100'000, 1ms, 2000).last.rows == page.rows);
}

}  // namespace
}  // namespace rowcall
