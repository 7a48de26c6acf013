#include "core/settings/secret_source.hpp"

#include <doctest/doctest.h>

#include <atomic>
#include <thread>
#include <utility>
#include <vector>

#include "core/error.hpp"

namespace rowcall {
namespace {

TEST_CASE("of the values that a source has had, only the last two stay masked") {
  int count = 0;
  const auto source = SecretSource::fetched([&](Duration) {
    return SecretSource::Fetched{"passing-token-" + std::to_string(++count), Time()};
  });
  hide("passing-token-1");
  for (int turn = 0; turn < 4; ++turn) source->current(Duration(1));
  CHECK(redact("passing-token-1 passing-token-2 passing-token-3 passing-token-4") ==
        "[redacted] passing-token-2 [redacted] [redacted]");
}

TEST_CASE("a value that is fetched again unchanged is the same version") {
  const auto source = SecretSource::fetched([](Duration) {
    return SecretSource::Fetched{"lasting", Time()};
  });
  CHECK(source->last() == nullptr);
  const SecretSource::Value first = source->current(Duration(1));
  CHECK(source->current(Duration(1)) == first);
}

TEST_CASE("threads that need a secret at once share one fetch") {
  std::atomic<int> fetches = 0;
  const auto source = SecretSource::fetched([&](Duration) {
    ++fetches;
    std::this_thread::yield();
    return SecretSource::Fetched{"shared-token"};
  });
  {
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads) thread = std::jthread([&] { source->current(Duration(1)); });
  }
  CHECK(fetches == 1);
}

TEST_CASE("a renewal that fails is an error unless the last value is still good") {
  for (const Time good_until : {Time(), Time::max()}) {
    bool has_fetched = false;
    const auto source = SecretSource::fetched([&](Duration) {
      if (std::exchange(has_fetched, true)) throw Error("the issuer is down");
      return SecretSource::Fetched{"only-token", Time(), good_until};
    });
    const SecretSource::Value first = source->current(Duration(1));
    if (good_until == Time()) {
      CHECK_THROWS_WITH(source->current(Duration(1)), "the issuer is down");
    } else {
      CHECK(source->current(Duration(1)) == first);
    }
  }
}

}  // namespace
}  // namespace rowcall
