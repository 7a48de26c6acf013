#include "agent/service/change_watch.hpp"

#include <doctest/doctest.h>

#include <string>

namespace rowcall {
namespace {

// One input, whose stamp the test sets.
struct Watched {
  Watched() { reload(); }

  void reload() {
    InputLog log;
    const InputLog::Recording recording(log);
    InputLog::note([this] { return stamp; });
    watch.watch(log);
  }
  bool is_due(bool state_works = true) {
    return watch.is_reload_due(state_works, time += ChangeWatch::interval);
  }

  std::string stamp = "first";
  ChangeWatch watch;
  Stopwatch::time_point time;
};

TEST_CASE_FIXTURE(Watched, "a change calls for one reload, once the writing has ended") {
  CHECK_FALSE(is_due());
  for (const char* part : {"a", "ab", "abc"}) {
    stamp = part;
    CHECK_FALSE(is_due());
    CHECK_FALSE(watch.is_reload_due(true, time + ChangeWatch::interval / 2));
  }
  CHECK(is_due());
  reload();
  CHECK_FALSE(is_due());
  CHECK_FALSE(is_due());
}

TEST_CASE_FIXTURE(Watched, "a reload that lacked the state is repeated when that works, and only once") {
  watch.repeat_when_state_works();
  CHECK_FALSE(is_due(false));
  CHECK(is_due(true));
  reload();
  CHECK_FALSE(is_due(true));
}

}  // namespace
}  // namespace rowcall
