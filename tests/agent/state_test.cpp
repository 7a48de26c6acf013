#include <doctest/doctest.h>

#include <random>
#include <set>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/errors.hpp"
#include "agent/state/log_positions.hpp"

namespace rowcall::state {
namespace {

Event full_event() {
  return {.id = {0xfedcba9876543210, 77},
          .kind = EventKind::update,
          .source = EventSource::manual,
          .time = Time(Duration(1'700'000'000'123)),
          .due = Time(Duration(1'600'000'000'000)),
          .origin = std::make_shared<Origin>(Origin{"public.t", {"a", "b"}, "ts"}),
          .entity = "[1,2]",
          .row = R"({"a":1})",
          .old_row = R"({"a":0})",
          .by_filter = true,
          .unjudged = true,
          .fault = "too large",
          .chain = {"first", "second"}};
}

TEST_CASE("an event comes back from its bytes whole") {
  const Event event = full_event();
  const Event back = EventReader(encode(event)).next();
  CHECK(back.id.text() == "evt_fedcba987654321000000000004d");
  CHECK(back.due == event.due);
  CHECK(*back.origin == *event.origin);
  CHECK(back.chain == event.chain);
  CHECK(encode(back) == encode(event));
}

TEST_CASE("an event that is cut short anywhere is refused") {
  const std::string bytes = encode(full_event());
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK_THROWS_AS(EventReader(std::string_view(bytes).substr(0, size)).next(), Failure);
  }
}

TEST_CASE("positions behave as a set does") {
  std::mt19937 random(1);
  LogPositions positions;
  std::set<std::int64_t> model;
  for (int step = 0; step < 3000; ++step) {
    const auto position = static_cast<std::int64_t>(random() % 40);
    if (random() % 3 != 0) {
      positions.add(position);
      model.insert(position);
    } else if (random() % 4 == 0) {
      const auto end = position + static_cast<std::int64_t>(random() % 12);
      positions.remove_range(position, end);
      model.erase(model.lower_bound(position), model.lower_bound(end));
    } else {
      positions.remove(position);
      model.erase(position);
    }
    positions = LogPositions(decode_numbers(encode(positions.bounds())));
    REQUIRE(positions.size() == std::ssize(model));
    REQUIRE(positions.contains(step % 40) == model.contains(step % 40));
  }
}

}  // namespace
}  // namespace rowcall::state
