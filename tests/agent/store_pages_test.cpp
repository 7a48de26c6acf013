#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "agent/state/codecs/event_codec.hpp"
#include "core/spare_pages.hpp"
#include "tests/agent/support.hpp"

// The store keeps many events, timers or rows together. No caller may be able to tell.
namespace rowcall::state {
namespace {

using namespace testing;

struct Pages {
  StatePlace place;
  Config config{.jobs = {job_named("j")}};
  std::unique_ptr<Store> store = place.open();
  SavedJob saved = store->ownership().take_jobs(config, {}).at("j");
  std::unique_ptr<JobStore> job = store->open_job(saved.id, Store::Role::owner);
  std::mt19937 random{1};

  static Append step_of(int first, int count, Destination destination) {
    Append step;
    for (int number = first; number < first + count; ++number)
      step.entries.push_back(
          {event_of(std::to_string(number), "row " + std::to_string(number)), destination});
    return step;
  }
};

TEST_CASE_FIXTURE(Pages, "the log gives the same events just after they were added, and after a restart") {
  const auto read_all = [&](JobStore& from) {
    std::vector<std::string> events;
    const auto sink = from.open_sink(saved.sinks.at("out").id);
    for (std::list<Run> runs; !(runs = sink->read_log(7 + std::ssize(events))).empty();) {
      for (const Run& run : runs) {
        REQUIRE(run.position == 7 + std::ssize(events));
        events.push_back(encode(run.event));
      }
    }
    return events;
  };
  job->append(step_of(0, 3, Destination::log));
  Append step = step_of(3, 2500, Destination::log);
  step.entries[1200].destination = Destination::planned;
  const EventId first = job->append(step)->first_id;
  const std::vector<std::string> fresh = read_all(*job);
  CHECK(fresh == read_all(*store->open_job(saved.id, Store::Role::guest)));
  REQUIRE(fresh.size() == 2496);
  CHECK(EventReader(fresh.back()).next().id == EventId{first.epoch, first.number + 2499});
}

TEST_CASE_FIXTURE(Pages, "the events of a commit's page come before its entries, and so do their ids") {
  Append step = step_of(1500, 10, Destination::log);
  step.entries[3].destination = Destination::planned;
  for (const Append::Entry& entry : step_of(0, 1500, Destination::log).entries) step.page.add(entry.event);
  const EventId first = job->append(step)->first_id;
  CHECK(job->append(step_of(1510, 1, Destination::log))->first_id.number == first.number + 1510);
  const auto sink = job->open_sink(saved.sinks.at("out").id);
  std::int64_t count = 0;
  for (std::list<Run> runs; !(runs = sink->read_log(1 + count)).empty();) {
    for (const Run& run : runs) {
      const std::int64_t number = count < 1503 ? count : count + 1;
      REQUIRE(run.event.row == "row " + std::to_string(number));
      REQUIRE(run.event.id == EventId{first.epoch, first.number + number});
      ++count;
    }
  }
  CHECK(count == 1510);
}

TEST_CASE_FIXTURE(Pages, "a run keeps nothing of the one whose slot it takes") {
  job->append(step_of(0, 300, Destination::log));
  const auto sink = job->open_sink(saved.sinks.at("out").id);
  std::list<Run> used = sink->read_log(1);
  const std::string expected = encode(used.back().event);
  for (Run& run : used) {
    run.event.old_row = run.event.related = "{}";
    run.event.fault = run.error = "it has failed";
    run.event.chain = run.event.only_sinks = {"other"};
    run.tries = 3;
  }
  const Run* slot = &used.front();
  SparePages<std::list<Run>>::give(std::move(used));
  const std::list<Run> runs = sink->read_log(101);
  REQUIRE(runs.size() == 200);
  CHECK(&runs.front() == slot);
  CHECK(encode(runs.back().event) == expected);
  CHECK(std::ranges::all_of(runs, [](const Run& run) { return run.tries == 0 && run.error.empty(); }));
}

TEST_CASE_FIXTURE(Pages, "debounces that come in pages can be found, replaced and released one by one") {
  std::map<std::string, Time> model;
  for (int turn = 0; turn < 30; ++turn) {
    const int count = turn % 3 == 0 ? 2 : static_cast<int>(100 + random() % 1100);
    Append step = step_of(static_cast<int>(random() % 12'000), count, Destination::debouncing);
    std::set<std::string> groups;
    std::size_t known = 0;
    for (Append::Entry& entry : step.entries) {
      known += model.count(entry.event.row);
      model[entry.event.row] = entry.event.due += Duration(turn);
      groups.insert(group_of(entry.event));
    }
    step.based_on = job->timers_of(groups, {Destination::debouncing});
    REQUIRE(step.based_on.timers.size() == known);
    for (const Timer& timer : step.based_on.timers) step.removed_timers.push_back(timer.id);
    REQUIRE(job->append(step));
    REQUIRE_FALSE(job->append({.based_on = step.based_on}));
    if (known > 0) REQUIRE_FALSE(job->append({.removed_timers = {step.removed_timers.back()}}));
    REQUIRE(store->reports().jobs(config).at(0).timers == std::ssize(model));
  }
  Time last_due;
  for (std::vector<Timer> due; !(due = job->timers_due(Destination::debouncing, Time::max())).empty();) {
    Append release;
    for (const Timer& timer : due) {
      REQUIRE((timer.event.due == model.at(timer.event.row) && timer.event.due >= last_due));
      last_due = timer.event.due;
      model.erase(timer.event.row);
      release.removed_timers.push_back(timer.id);
    }
    REQUIRE(job->append(release));
  }
  CHECK(model.empty());
}

TEST_CASE_FIXTURE(Pages, "a copy takes pages of scattered keys, with large rows among them") {
  const std::int64_t table = saved.tables.at("t").id;
  const auto copy = job->open_table(table);
  const auto any_key = [&] { return "k" + std::to_string(random() % 6000); };
  std::map<std::string, std::string> model;
  for (int turn = 0; turn < 12; ++turn) {
    Checkpoint checkpoint{.revision = turn};
    CursorEdit& edit = checkpoint.edit;
    for (int count = 0; count < (turn < 9 ? 500 : 50); ++count) {
      const std::size_t size = random() % 200 == 0 ? 5000 : random() % 900;
      edit.put_rows.push_back({any_key(), no_bucket, 0, std::string(size, 'x') + std::to_string(turn)});
      model[edit.put_rows.back().key] = edit.put_rows.back().json;
    }
    for (int count = 0; count < (turn < 9 ? 50 : 3000); ++count)
      model.erase(edit.drop_rows.emplace_back(any_key()));
    job->append({.table = table, .checkpoint = &checkpoint});

    std::vector<std::string> keys(800);
    std::ranges::generate(keys, any_key);
    const auto found = copy->copied_rows(keys, SIZE_MAX);
    for (std::size_t index = 0; index < keys.size(); ++index)
      REQUIRE((found.at(index) ? found[index]->json : "") ==
              (model.contains(keys[index]) ? model[keys[index]] : ""));
    REQUIRE(std::ranges::equal(copy->keys_without_bucket("", 9999), model, {}, {},
                               [](const auto& row) { return row.first; }));
  }
}

}  // namespace
}  // namespace rowcall::state
