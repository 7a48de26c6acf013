#include <doctest/doctest.h>

#include "agent/pipeline/arrivals.hpp"
#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

using state::Destination;
using Rows = std::vector<std::string>;

Event update_of(const std::string& entity, const std::string& old_row, const std::string& row) {
  Event event = event_of(entity, row, EventKind::update);
  event.old_row = old_row;
  return event;
}

// Keeps the timers between steps, as a store would.
struct Pipeline {
  JobConfig job{.name = "j", .events = {EventKind::insert, EventKind::update, EventKind::remove}};
  std::vector<state::Timer> timers;
  state::Append step;
  std::int64_t last_id = 0;

  void arrive(Duration after, const std::vector<Event>& events,
              Arrival::Step first_step = Arrival::Step::debounce) {
    std::vector<Arrival> arrivals;
    for (Event event : events) {
      event.time = event.due = dawn.wall + after;
      arrivals.push_back({event, first_step});
    }
    step = {.based_on = {.timers = timers}};
    decide(job, dawn.wall + after, "UTC", arrivals, step);
    std::erase_if(timers, [&](auto& timer) { return std::ranges::count(step.removed_timers, timer.id) > 0; });
    for (const auto& entry : step.entries) {
      if (entry.destination <= Destination::planned)
        timers.push_back({++last_id, entry.destination, entry.event});
    }
  }

  Rows rows_for(Destination destination) const {
    Rows rows;
    for (const auto& entry : step.entries) {
      if (entry.destination == destination) rows.push_back(entry.event.row);
    }
    return rows;
  }
};

TEST_CASE_FIXTURE(Pipeline, "an event is logged only if its kind, its columns and `when` say so") {
  job.events.erase(EventKind::remove);
  job.changed = {"n"};
  job.when = Expression::parse("n > 0");
  arrive(0s, {event_of("1", R"({"n":1})"), event_of("2", R"({"n":0})"),
              event_of("3", R"({"n":3})", EventKind::remove),
              update_of("4", R"({"n":4,"m":1})", R"({"n":4,"m":2})"),
              update_of("5", R"({"n":1})", R"({"n":5})")});
  CHECK(rows_for(Destination::log) == Rows{R"({"n":1})", R"({"n":5})"});
  CHECK(step.entries.size() == 2);
}

TEST_CASE_FIXTURE(Pipeline, "an event whose `when` raises an error is logged at once, to fail there") {
  job.when = Expression::parse("$number(n) > 0");
  job.delay = 1h;
  arrive(0s, {event_of("1", R"({"n":"x"})")});
  CHECK(step.entries.at(0).destination == Destination::log);
  CHECK(step.entries.at(0).event.unjudged);
}

TEST_CASE_FIXTURE(Pipeline,
                  "a webhook that does not fire is shown as skipped, and a manual event always runs") {
  job.when = Expression::parse("false");
  Event webhook = event_of("1", "{}");
  webhook.source = EventSource::webhook;
  arrive(0s, {webhook});
  CHECK(step.entries.at(0).reason == "the job's `when` is false");
  arrive(0s, {event_of("1", "{}")}, Arrival::Step::log);
  CHECK(rows_for(Destination::log) == Rows{"{}"});
}

TEST_CASE_FIXTURE(Pipeline, "debounce merges an entity's changes, within a page and across pages") {
  job.debounce = 2s;
  arrive(0s, {update_of("1", R"({"n":0})", R"({"n":1})"), update_of("1", R"({"n":1})", R"({"n":2})"),
              event_of("2", "{}")});
  arrive(1s, {update_of("1", R"({"n":2})", R"({"n":3})")});
  REQUIRE(timers.size() == 2);
  CHECK(timers[0].event.due == dawn.wall + 2s);
  CHECK(timers[1].event.due == dawn.wall + 3s);
  CHECK(timers[1].event.old_row == R"({"n":0})");
  CHECK(timers[1].event.row == R"({"n":3})");
  CHECK(rows_for(Destination::log).empty());
}

TEST_CASE_FIXTURE(Pipeline, "debounce ends at debounce_max, and a due timer goes ahead of the next change") {
  job.debounce = 2s;
  job.debounce_max = 3s;
  arrive(0s, {event_of("1", R"({"n":0})")});
  arrive(1500ms, {update_of("1", R"({"n":0})", R"({"n":1})")});
  CHECK(timers.at(0).event.due == dawn.wall + 3s);
  arrive(3s, {update_of("1", R"({"n":1})", R"({"n":2})")});
  CHECK(rows_for(Destination::log) == Rows{R"({"n":1})"});
  CHECK(rows_for(Destination::debouncing) == Rows{R"({"n":2})"});
  CHECK(timers.size() == 1);
}

TEST_CASE_FIXTURE(Pipeline, "an insert and a delete within one debounce amount to nothing") {
  job.debounce = 2s;
  arrive(0s, {event_of("1", "{}")});
  arrive(1s, {event_of("1", "{}", EventKind::remove)});
  CHECK(timers.empty());
  CHECK(rows_for(Destination::log).empty());
}

TEST_CASE_FIXTURE(Pipeline, "`due` plans a date ahead, and logs, skips or drops the others") {
  job.due = DueRule{.column = "at"};
  const std::vector events{event_of("1", R"({"at":"2030-01-02T00:00:00+00:00"})"),
                           event_of("2", R"({"at":"2029-01-01"})"), event_of("3", R"({"at":null})")};
  arrive(0s, events);
  CHECK(timers.at(0).event.due == dawn.wall + 24h);
  CHECK(rows_for(Destination::log) == Rows{events[1].row});
  CHECK(rows_for(Destination::nowhere) == Rows{events[2].row});
  job.due->skip_if_past = true;
  arrive(0s, {events[1]});
  CHECK(rows_for(Destination::skipped) == Rows{events[1].row});
}

TEST_CASE_FIXTURE(Pipeline,
                  "replace_pending keeps an entity's last planned event, and any that is due already") {
  job.delay = 10s;
  job.replace_pending = true;
  arrive(0s, {event_of("1", "1"), event_of("2", "2")});
  arrive(1s, {event_of("1", "3"), event_of("1", "4")});
  CHECK(rows_for(Destination::skipped) == Rows{"1", "3"});
  CHECK(step.entries.at(*step.entries.at(0).replaced_by).event.row == "3");
  arrive(10s, {event_of("2", "5")});
  CHECK(rows_for(Destination::skipped).empty());
  CHECK(timers.size() == 3);
}

TEST_CASE_FIXTURE(Pipeline, "the agent's own delete fires nothing, but cancels what was planned") {
  job.delay = 10s;
  job.replace_pending = true;
  arrive(0s, {event_of("1", "1")});
  arrive(1s, {event_of("1", "1", EventKind::remove)}, Arrival::Step::own_delete);
  CHECK(step.entries.size() == 1);
  CHECK(step.entries[0].reason == "cancelled: the row was deleted");
  CHECK(timers.empty());
}

struct Poll : Pipeline {
  const TableSpec table{pg::QualifiedName::parse("t"), pg::Identifier::parse("id")};
  const Column id{*table.cursor, pg::QualifiedName::parse("int8"), std::nullopt, CursorKind::integer};
  const TableShape shape{.key = {id}, .cursor = id};

  static std::vector<Change> inserts(int first, int last) {
    std::vector<Change> changes;
    for (int n = first; n <= last; ++n)
      changes.push_back({.row = "{}", .plain_key = std::to_string(n), .cursor = std::to_string(n)});
    return changes;
  }
};

TEST_CASE_FIXTURE(Poll, "a poll's events are held, and past the threshold one import stands for them all") {
  job.import_threshold = 3;
  PollArrivals arrivals(job, table, true);
  const auto held = arrivals.of_page(shape, inserts(1, 3), {}, dawn.wall, step);
  CHECK(std::ranges::count(held, Arrival::Step::hold, &Arrival::first_step) == 3);
  CHECK_FALSE(step.drops_held);
  const auto import = arrivals.of_page(shape, inserts(4, 5), {}, dawn.wall, step);
  CHECK(step.drops_held);
  REQUIRE(import.size() == 1);
  CHECK(import[0].event.row == R"({"count":5,"first_cursor":1,"last_cursor":5})");
}

TEST_CASE_FIXTURE(Poll, "an echo is dropped, and a chain of writes stops at its limit") {
  const loops::Attribution attribution{
      {{0, {.is_echo = true}}, {1, {.chain = {"a"}}}, {2, {.chain = {"a", "b", "c"}}}}};
  decide(job, dawn.wall, "",
         PollArrivals(job, table, false).of_page(shape, inserts(1, 3), attribution, dawn.wall, step), step);
  REQUIRE(step.entries.size() == 2);
  CHECK(step.entries[0].event.chain == Rows{"a"});
  CHECK(step.entries[0].destination == Destination::log);
  CHECK(step.entries[1].reason == "a chain of writes stops after 3 levels: a > b > c");
}

}  // namespace
}  // namespace rowcall::testing
