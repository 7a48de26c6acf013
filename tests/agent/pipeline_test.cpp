#include <doctest/doctest.h>

#include "agent/pipeline/arrivals.hpp"
#include "agent/pipeline/intake.hpp"
#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/log_chunk.hpp"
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

// Makes the events of the commit's page its first entries.
void unpack_page(state::Append& step) {
  std::vector<state::Append::Entry> entries;
  for (const state::LogChunk& chunk : step.page.chunks.finish()) {
    state::EventReader events(chunk.events);
    for (std::int64_t left = chunk.count; left > 0; --left) entries.push_back({events.next()});
  }
  for (state::Append::Entry& entry : step.entries) {
    if (entry.replaced_by) *entry.replaced_by += entries.size();
  }
  step.entries.insert(step.entries.begin(), entries.begin(), entries.end());
}

void decide(const JobConfig& job, Time time, const std::string& zone, std::vector<Arrival> arrivals,
            state::Append& step) {
  Decision decision(job, time, zone, step);
  for (Arrival& arrival : arrivals) decision.take(std::move(arrival));
  decision.finish();
  unpack_page(step);
}

// Keeps the timers between steps, as a store would.
struct Pipeline {
  JobConfig job{.name = "j", .events = {EventKind::insert, EventKind::update, EventKind::remove}};
  std::vector<state::Timer> timers;
  state::Append step;
  std::int64_t last_id = 0;

  void arrive(Duration after, const std::vector<Event>& events,
              Arrival::Stage first_stage = Arrival::Stage::debounce) {
    std::vector<Arrival> arrivals;
    for (Event event : events) {
      event.time = event.due = dawn.wall + after;
      arrivals.push_back({event, first_stage});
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
  arrive(0s, {event_of("1", "{}")}, Arrival::Stage::log);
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
  arrive(1s, {event_of("1", "1", EventKind::remove)}, Arrival::Stage::own_delete);
  CHECK(step.entries.size() == 1);
  CHECK(step.entries[0].reason == "cancelled: the row was deleted");
  CHECK(timers.empty());
}

TEST_CASE("`due` takes the time of day from a column") {
  DueRule rule{.column = "d", .offset_time = -2h, .timezone = "Europe/Oslo", .at_column = "t"};
  const auto due = [&](const char* day, const Json& time) {
    return format_time(rule.time_for(Json::Object{{"d", day}, {"t", time}}, "UTC").value_or(Time()));
  };
  CHECK(due("2031-07-10", "01:00:00.5") == "2031-07-09T21:00:00.500Z");
  CHECK(due("2031-07-10", "9:30  ") == "2031-07-10T05:30:00.000Z");
  CHECK(due("2031-07-10", "24:00:00") == "2031-07-10T20:00:00.000Z");
  CHECK(due("2031-07-10", "12:00:00-05") == "2031-07-10T15:00:00.000Z");
  CHECK(due("2031-07-10", "2020-01-01T11:00:00+00:00") == "2031-07-10T08:00:00.000Z");
  CHECK(due("2031-07-10", Json()) == "2031-07-09T20:00:00.000Z");
  CHECK(due("2031-07-09T23:00:00+00:00", "12:00") == "2031-07-09T10:00:00.000Z");
  CHECK(due("2031-07-09T23:00:00+00:00", Json()) == "2031-07-09T21:00:00.000Z");
  CHECK_THROWS_WITH(due("2031-07-10", "noon"), "column \"t\" holds no time of day for due");
  rule.at = 9h;
  CHECK(due("2031-07-10", Json()) == "2031-07-10T05:00:00.000Z");
}

TEST_CASE("$Related is saved with an event, and an event without it has the bytes that it always had") {
  const std::string old_bytes("\1\1t\0\0\0\0\0\0\0\0\0\2{}\0\0\0", 18);
  Event event = state::EventReader(old_bytes).next();
  CHECK(event.row == "{}");
  CHECK(state::encode(event) == old_bytes);
  event.related = R"({"r":[]})";
  const std::string both = state::encode(event) + old_bytes;
  state::EventReader reader(both);
  CHECK(reader.next().related == event.related);
  CHECK(reader.next().related.empty());
}

TEST_CASE("the events that do not get their $Related wait in timers that are due, in their order") {
  const auto job = job_named("j");
  job->related.push_back({"r", sql::Statement::subquery({"SELECT 1"})});
  const StatePlace place;
  const auto store = place.open();
  const auto job_store = store->open_job(store->known_job(*job).id, state::Store::Role::guest);
  const auto only_the_first = [](std::span<Event* const> /*events*/) { return std::size_t{1}; };
  take_in(*job_store, *job, dawn.wall, {{event_of("1", "1")}, {event_of("1", "2")}, {event_of("1", "3")}}, {},
          {}, only_the_first);
  take_in(*job_store, *job, dawn.wall, {{event_of("1", "4")}});
  Rows waiting;
  for (const auto& timer : job_store->timers_due(Destination::planned, dawn.wall))
    waiting.push_back(timer.event.row);
  CHECK(waiting == Rows{"2", "3", "4"});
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

  std::vector<Arrival> of_page(PollArrivals& poll, std::vector<Change> changes,
                               const loops::Attribution& attribution = {}) {
    std::vector<Arrival> arrivals;
    poll.of_page(shape, std::move(changes), attribution, dawn.wall, step,
                 [&](Arrival&& arrival) { arrivals.push_back(std::move(arrival)); });
    return arrivals;
  }
};

TEST_CASE_FIXTURE(Poll, "a poll's events are held, and past the threshold one import stands for them all") {
  job.import_threshold = 3;
  PollArrivals arrivals(job, table, true);
  const auto held = of_page(arrivals, inserts(1, 3));
  CHECK(std::ranges::count(held, Arrival::Stage::hold, &Arrival::first_stage) == 3);
  CHECK_FALSE(step.drops_held);
  const auto import = of_page(arrivals, inserts(4, 5));
  CHECK(step.drops_held);
  REQUIRE(import.size() == 1);
  CHECK(import[0].event.row == R"({"count":5,"first_cursor":1,"last_cursor":5})");
}

TEST_CASE_FIXTURE(Poll, "an echo is dropped, and a chain of writes stops at its limit") {
  const loops::Attribution attribution{
      {{0, {.is_echo = true}}, {1, {.chain = {"a"}}}, {2, {.chain = {"a", "b", "c"}}}}};
  PollArrivals arrivals(job, table, false);
  decide(job, dawn.wall, "", of_page(arrivals, inserts(1, 3), attribution), step);
  REQUIRE(step.entries.size() == 2);
  CHECK(step.entries[0].event.chain == Rows{"a"});
  CHECK(step.entries[0].destination == Destination::log);
  CHECK(step.entries[1].reason == "a chain of writes stops after 3 levels: a > b > c");
}

}  // namespace
}  // namespace rowcall::testing
