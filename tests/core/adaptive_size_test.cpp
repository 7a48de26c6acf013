#include "core/adaptive_size.hpp"

#include <doctest/doctest.h>

#include "core/rest.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

TEST_CASE("an adaptive size grows by steps up to its limit, shrinks at once, and stays above zero") {
  AdaptiveSize size(4, 100);
  size.fit(1000);
  CHECK(size.get() == 32);
  size.fit(1000);
  CHECK(size.get() == 100);
  size.fit_time(1s, [](Stopwatch::duration quickest) { return quickest / 5; });
  CHECK(size.get() == 20);
  size.shrink();
  CHECK(size.get() == 2);
  size.fit(0);
  CHECK(size.get() == 1);
}

TEST_CASE("a rest is a multiple of the cost, within its bounds") {
  constexpr Rest rest{10, 1s, 30s};
  CHECK(rest.after(1ms) == 1s);
  CHECK(rest.after(250ms) == 2500ms);
  CHECK(rest.after(1h) == 30s);
}

}  // namespace
}  // namespace rowcall
