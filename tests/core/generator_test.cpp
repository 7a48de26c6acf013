#include "core/generator.hpp"

#include <doctest/doctest.h>

#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace rowcall {
namespace {

using Words = std::vector<std::string>;

Words drain(Generator<std::string> generator) {
  Words words;
  while (const auto word = generator.next()) words.push_back(*word);
  return words;
}

Generator<std::string> repeat(char letter, int times, bool then_fail = false) {
  for (int count = 1; count <= times; ++count) {
    std::string word(count, letter);
    co_yield word;
  }
  if (then_fail) throw std::runtime_error("failed");
}

Generator<std::string> nest(int depth) {
  co_yield repeat('a', 0);
  if (depth > 0) co_yield nest(depth - 1);
  std::string word = std::to_string(depth);
  co_yield word;
  co_yield repeat('b', 1);
}

Generator<std::string> recover() {
  std::string caught;
  try {
    co_yield repeat('a', 1, true);
  } catch (const std::runtime_error& failure) {
    caught = failure.what();
  }
  co_yield caught;
  co_yield repeat('b', 1, true);
}

// Notes when each level begins and when it is unwound.
Generator<std::string> traced(Words* trace, int depth) {
  trace->push_back("begin " + std::to_string(depth));
  const std::shared_ptr<Words> guard(trace,
                                     [depth](Words* log) { log->push_back("end " + std::to_string(depth)); });
  if (depth > 0) co_yield traced(trace, depth - 1);
  co_yield repeat('a', 2);
}

TEST_CASE("a generator gives its values in order, and then nothing for good") {
  auto words = repeat('a', 2);
  CHECK(words.next() == "a");
  CHECK(words.next() == "aa");
  CHECK(!words.next());
  CHECK(!words.next());
}

TEST_CASE("the values of nested generators pass through") {
  CHECK(drain(nest(2)) == Words{"0", "b", "1", "b", "2", "b"});
}

TEST_CASE("an inner generator's exception is thrown where it was yielded, and then to the caller") {
  auto words = recover();
  for (const char* expected : {"a", "failed", "b"}) CHECK(words.next() == expected);
  CHECK_THROWS_AS(words.next(), std::runtime_error);
}

TEST_CASE("a generator runs only when asked, and dropping it unwinds each level once, the innermost first") {
  Words trace;
  {
    auto words = traced(&trace, 1);
    CHECK(trace.empty());
    CHECK(words.next() == "a");
    CHECK(trace == Words{"begin 1", "begin 0"});
  }
  CHECK(trace == Words{"begin 1", "begin 0", "end 0", "end 1"});
}

}  // namespace
}  // namespace rowcall
