#include "agent/state/codecs/log_chunk.hpp"

#include <doctest/doctest.h>

#include <random>

#include "agent/state/errors.hpp"

namespace rowcall::state {
namespace {

// Most are like the one before, as in a poll's page. Those without a number have no id yet.
std::vector<Event> drawn_events(std::mt19937& random, std::size_t count) {
  const auto rarely = [&] { return random() % 20 == 0; };
  std::vector<Event> events;
  Event event{.origin = std::make_shared<Origin>(Origin{"t", {"id"}, "id"})};
  while (events.size() < count) {
    if (rarely()) event.origin = std::make_shared<Origin>(Origin{std::to_string(random() % 2), {"id"}, "id"});
    if (rarely()) event.kind = static_cast<EventKind>(random() % 3);
    if (rarely()) event.source = static_cast<EventSource>(random() % 3);
    if (rarely()) event.time += Duration(1);
    if (rarely()) event.due = event.time + Duration(random() % 2);
    if (event.id.number != 0) ++event.id.number;
    if (rarely()) event.id = {random() % 2, static_cast<std::int64_t>(random() % 2 * (events.size() + 1))};
    event.entity = std::to_string(events.size());
    event.row = R"({"id":)" + event.entity + "}";
    event.old_row = rarely() ? "{}" : "";
    event.fault = rarely() ? "too large" : "";
    event.chain.assign(rarely() ? 1 : 0, "job");
    event.related = rarely() ? R"({"r":[]})" : "";
    event.by_filter = rarely();
    events.push_back(event);
  }
  return events;
}

TEST_CASE("events come back from their chunks whole, with the ids that were given out afterwards") {
  const EventId first_new{0xfedcba9876543210, 5000};
  for (unsigned seed = 0; seed < 20; ++seed) {
    std::mt19937 random(seed);
    std::vector<Event> events = drawn_events(random, seed % 2 == 0 ? 1 + seed : 2500);
    ChunkWriter writer;
    std::int64_t new_ids = 0;
    for (Event& event : events) {
      // An id may go to a timer in between.
      new_ids += random() % 30 == 0 ? 1 : 0;
      const auto new_id = event.id.number == 0 ? std::optional(new_ids++) : std::nullopt;
      writer.add(event, new_id);
      if (new_id) event.id = {first_new.epoch, first_new.number + *new_id};
    }
    auto expected = events.begin();
    for (const LogChunk& chunk : writer.finish()) {
      ChunkReader reader(chunk.saved(first_new));
      REQUIRE(chunk.count <= 1000);
      CHECK(chunk.first_due == expected->due);
      for (std::int64_t count = 0; count < chunk.count; ++count)
        REQUIRE(encode(reader.events().next()) == encode(*expected++));
    }
    CHECK(expected == events.end());
  }
}

TEST_CASE("a large chunk is compressed, and damage to it is noticed") {
  std::mt19937 random(1);
  ChunkWriter writer;
  for (const Event& event : drawn_events(random, 1000)) writer.add(event, std::nullopt);
  const LogChunk chunk = writer.finish().at(0);
  std::string saved = chunk.saved({});
  CHECK(std::ssize(saved) < std::ssize(chunk.events) / 2);
  saved[saved.size() / 2] ^= 1;
  CHECK_THROWS_AS(ChunkReader{saved}, Failure);
}

}  // namespace
}  // namespace rowcall::state
