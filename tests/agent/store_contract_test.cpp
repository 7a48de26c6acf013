#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "tests/agent/support.hpp"

// What every back end of the store must do. Nothing here knows more than its interface.
namespace rowcall::state {
namespace {

using namespace testing;
using Rows = std::vector<std::string>;

struct Contract {
  StatePlace place;
  Config config{.jobs = {job_named("j", {"out", "other"}), job_named("k")}};
  std::unique_ptr<Store> store = place.open();
  SavedJob saved = store->ownership().take_jobs(config, {}).at("j");
  std::int64_t table = saved.tables.at("t").id;
  std::unique_ptr<JobStore> job = store->open_job(saved.id, Store::Role::owner);
  std::unique_ptr<SinkStore> sink = job->open_sink(saved.sinks.at("out").id);
  const std::string x = group_of(event_of("x", ""));

  // Each entity is one letter, and is its event's row too.
  static Append step_of(std::string_view entities, Destination destination = Destination::log) {
    Append step;
    for (const char letter : entities) step.entries.push_back({event_of({letter}, {letter}), destination});
    return step;
  }

  std::vector<Run> log(std::int64_t position = 1) {
    std::vector<Run> runs;
    for (std::list<Run> page; !(page = sink->read_log(position)).empty(); position += std::ssize(page))
      runs.insert(runs.end(), page.begin(), page.end());
    return runs;
  }

  // Saves these runs of the log by themselves, each as `change` leaves it.
  Acknowledgement keep(const std::vector<Run>& runs, const std::function<void(Run&)>& change) {
    Acknowledgement progress{.place = sink->place(), .time = dawn.wall};
    for (const Run& run : runs) {
      change(progress.kept.emplace_back(run));
      progress.place.pass(run.position);
    }
    sink->acknowledge(progress, {});
    return progress;
  }

  DueRuns due(Time time, bool by_position = false, const std::set<std::int64_t>& except = {}) {
    return sink->due_runs({time, 100, by_position, except});
  }

  JobReport report() { return store->reports().jobs(config).at(0); }
};

std::string rows_of(const auto& runs) {
  std::string rows;
  for (const auto& run : runs) rows += run.event.row;
  return rows;
}

TEST_CASE_FIXTURE(Contract, "the log gives back what was appended, in order, under rising ids") {
  const Appended first = *job->append(step_of("ab"));
  job->append(step_of(std::string(2500, 'c')));
  const std::vector<Run> runs = log();
  REQUIRE(runs.size() == 2502);
  CHECK(runs[0].event.id == first.first_id);
  CHECK(first.has_logged);
  for (std::int64_t index = 0; index < 2502; ++index) {
    REQUIRE(runs[index].position == index + 1);
    REQUIRE(runs[index].event.id.number == first.first_id.number + index);
  }
  CHECK(rows_of(log(2)).starts_with("bc"));
  CHECK(place.open()->reports().jobs(config).at(0).events == 2502);
}

TEST_CASE_FIXTURE(Contract, "events and their checkpoint are saved together or not at all") {
  const Checkpoint checkpoint{.progress = "of t", .revision = job->open_table(table)->load().revision};
  Append step = step_of("a");
  step.table = table;
  step.checkpoint = &checkpoint;
  step.removed_timers = {99};
  CHECK_FALSE(job->append(step));
  CHECK_FALSE(job->open_table(table)->load().progress);
  step.removed_timers.clear();
  CHECK(job->append(step));
  CHECK_THROWS_AS(job->append(step), Superseded);
  CHECK(job->open_table(table)->load().progress == "of t");
  CHECK(rows_of(log()) == "a");
}

TEST_CASE_FIXTURE(Contract, "every write of an owner is refused once another store has taken the job") {
  job->append(step_of("a"));
  place.free_job("j");
  const auto successor = place.open();
  successor->ownership().take_jobs(config, {"j"});
  CHECK_THROWS_AS(job->append(step_of("b")), Superseded);
  CHECK_THROWS_AS(sink->acknowledge({.place = {2}}, {}), Superseded);
  CHECK_THROWS_AS(sink->remember({{"key", "value"}}), Superseded);
  CHECK_THROWS_AS(job->drop_writes_before(table, dawn.wall), Superseded);
  const std::int64_t k = store->find_job("k")->id;
  store->ownership().save_health({{saved.id, {JobState::failing}}, {k, {JobState::ok}}});
  CHECK(store->find_job("j")->health.state == JobState::never_polled);
  CHECK(store->find_job("k")->health.state == JobState::ok);

  store->open_job(saved.id, Store::Role::guest)->append(step_of("c"));
  successor->open_job(saved.id, Store::Role::owner)->append(step_of("d"));
  CHECK(rows_of(log()) == "acd");
}

TEST_CASE_FIXTURE(Contract, "a reload leaves the owner's earlier work able to save") {
  store->ownership().take_jobs(config, {});
  CHECK(job->append(step_of("a")));
}

TEST_CASE_FIXTURE(Contract, "a repeated idempotency key gives the first id, and always has room") {
  Append step = step_of("a");
  step.idempotency_key = "key";
  const EventId id = job->append(step)->first_id;
  CHECK(job->append(step)->first_id == id);
  CHECK(rows_of(log()) == "a");
  CHECK(job->room(1) == Room::backlog_full);
  CHECK(job->room(1, "key") == Room::enough);
  store->upkeep().drop_older_than(now() + 1s);
  CHECK(job->append(step)->first_id != id);
}

TEST_CASE_FIXTURE(Contract, "timers come by kind and by when they are due") {
  Append step = step_of("xyz", Destination::planned);
  step.entries[0].event.due += 2s;
  step.entries[1].event.due += 1s;
  step.entries[2].destination = Destination::held;
  CHECK(job->append(step)->has_timers);
  CHECK(job->next_timer() == dawn.wall + 1s);
  CHECK(rows_of(job->timers_due(Destination::planned, dawn.wall + 1s)) == "y");
  CHECK(rows_of(job->timers_due(Destination::planned, Time::max())) == "yx");
  CHECK(rows_of(job->timers_of({x}, {Destination::planned}).timers) == "x");
  CHECK(job->timers_of({x}, {Destination::debouncing}).timers.empty());
  job->append({.drops_held = true});
  CHECK(report().timers == 2);
}

TEST_CASE_FIXTURE(Contract, "a step is refused if the timers that it was decided on have changed") {
  job->append(step_of("x", Destination::debouncing));
  Append step = step_of("x");
  step.based_on = job->timers_of({x}, {Destination::debouncing});

  SUBCASE("one was replaced") {
    step.removed_timers = {step.based_on.timers.at(0).id};
    Append merge = step_of("x", Destination::debouncing);
    merge.removed_timers = step.removed_timers;
    job->append(merge);
    step.based_on = {};
    CHECK_FALSE(job->append(step));
  }
  SUBCASE("the group has a new one") {
    job->append(step_of("x", Destination::debouncing));
    CHECK_FALSE(job->append(step));
  }
  SUBCASE("but not for another group's") {
    job->append(step_of("y", Destination::debouncing));
    CHECK(job->append(step));
  }
}

TEST_CASE_FIXTURE(Contract, "a skipped event shows for every sink, with the id of its replacement") {
  Append step = step_of("ab");
  step.entries[0].destination = Destination::skipped;
  step.entries[0].replaced_by = 1;
  job->append(step);
  const auto skipped = store->reports().runs({.job = "j", .status = "skipped"});
  REQUIRE(skipped.size() == 2);
  CHECK(skipped[0].error == "replaced by " + log().at(0).event.id.text());
}

TEST_CASE_FIXTURE(Contract, "the log is kept until every sink has passed it") {
  job->append(step_of("ab"));
  sink->acknowledge({.place = {3}, .tally = {.delivered = 2}}, {});
  CHECK(report().sinks.at(0).total.delivered == 2);
  CHECK(report().pending == 2);
  CHECK(report().backlog_bytes > 0);
  job->open_sink(saved.sinks.at("other").id)->acknowledge({.place = {3}}, {});
  CHECK(report().backlog_bytes == 0);
}

TEST_CASE_FIXTURE(Contract, "an entity's next run becomes due when the one before it is done") {
  job->append(step_of("xxy"));
  keep(log(), [](Run& run) {
    if (run.position != 2) run.due = dawn.wall + run.position * 1s;
  });
  CHECK(due(dawn.wall).next_due == dawn.wall + 1s);
  CHECK(rows_of(due(dawn.wall + 1h).runs) == "xy");
  CHECK(due(dawn.wall + 1h).first_other == 2);
  CHECK(rows_of(due(dawn.wall + 1h, false, {1}).runs) == "y");
  CHECK(rows_of(due(dawn.wall + 1s, true).runs) == "xx");
  CHECK(sink->first_waiting({x, "t z"}, {}) == std::map<std::string, std::int64_t>{{x, 1}});

  sink->acknowledge(
      {.place = sink->place(), .removed = {due(dawn.wall + 1s).runs.front()}, .time = dawn.wall}, {});
  CHECK(due(dawn.wall).runs.front().position == 2);
}

TEST_CASE_FIXTURE(Contract,
                  "an untried run brings along its entity's next runs, up to one with a time of its own") {
  job->append(step_of("xyxyxx"));
  keep(log(), [](Run& run) {
    if (run.position == 2) run.due = dawn.wall, run.tries = 1;
    if (run.position == 6) run.due = dawn.wall + 1h;
  });
  CHECK(rows_of(sink->due_runs({dawn.wall, 100, false, {}, 100}).runs) == "xyxx");
  CHECK(sink->due_runs({dawn.wall, 100, false, {}, 2}).runs.size() == 2);
  CHECK(sink->first_waiting({x}, {1, 3}).at(x) == 5);
}

TEST_CASE_FIXTURE(Contract, "a saved run that is done no longer counts, and goes with the next removal") {
  job->append(step_of("xx"));
  const std::vector<Run> runs = log();
  keep(runs, [](Run& run) { run.error = run.position == 1 ? "refused" : ""; });
  Acknowledgement progress{.place = sink->place(), .time = dawn.wall};
  progress.place.done.add(1);
  sink->acknowledge(progress, {});
  CHECK(report().sinks.at(0).pending == 1);
  CHECK(report().sinks.at(0).error.empty());
  SUBCASE("by the next worker") {
    progress.place.done = {};
    sink->acknowledge(progress, {});
  }
  SUBCASE("by a command") {
    CHECK(store->commands().discard_runs({"j", "out", runs[0].event.id.text()}) == 0);
  }
  CHECK(sink->place().done.empty());
  CHECK(due(Time::max()).runs.front().position == 2);
}

TEST_CASE_FIXTURE(Contract, "a saved run counts toward the backlog with its error") {
  job->append(step_of("a"));
  const std::int64_t logged = report().backlog_bytes;
  keep(log(), [](Run& run) { run.due = dawn.wall, run.error = std::string(1000, 'e'); });
  const DueRuns saved_runs = due(dawn.wall);
  CHECK(saved_runs.held_bytes > 1000);
  keep({saved_runs.runs.front()}, [](Run& run) { run.failed = true, run.error = std::string(3000, 'e'); });
  CHECK(report().backlog_bytes == logged + saved_runs.held_bytes + 2000);
  CHECK(job->open_sink(saved.sinks.at("other").id)->due_runs({dawn.wall, 1, false, {}}).held_bytes == 0);
  store->commands().discard_runs({"j"});
  CHECK(report().backlog_bytes == logged);
}

TEST_CASE_FIXTURE(Contract, "retry and discard reach every run, however many steps that takes") {
  job->append(step_of(std::string(5000, 'a')));
  keep(log(), [](Run& run) { run.failed = true; });
  SUBCASE("retry") {
    CHECK(store->commands().retry_runs({"j"}).runs == 5000);
  }
  SUBCASE("discard") {
    CHECK(store->commands().discard_runs({"j"}) == 5000);
  }
  CHECK(report().failed == 0);
}

TEST_CASE_FIXTURE(Contract, "an acknowledgement can be repeated") {
  job->append(step_of("x"));
  sink->acknowledge(keep(log(), [](Run& run) { run.failed = true; }), {});
  CHECK(report().failed == 1);
  CHECK_FALSE(due(dawn.wall).any_waiting);
}

// The job watches changes, and its sink "other" has `latest`.
struct Changes : Contract {
  Changes() {
    const auto changes = job_named("j");
    changes->tables[0].keeps_copy = true;
    changes->sinks.push_back(std::make_shared<SinkConfig>(SinkConfig{{.name = "other", .latest = true}}));
    config.jobs[0] = changes;
    store->ownership().take_jobs(config, {});
  }

  static std::string row(std::size_t id) { return "{\"id\":" + std::to_string(id) + "}"; }
  SinkReport report_of(const std::string& name) {
    const JobReport whole = report();
    return *std::ranges::find(whole.sinks, name, &SinkReport::name);
  }

  std::int64_t latest_id = saved.sinks.at("other").id;
  std::unique_ptr<SinkStore> latest = job->open_sink(latest_id);
};

TEST_CASE_FIXTURE(Changes, "a failed run is overtaken just if a later event of its row has been delivered") {
  std::mt19937 random(1);
  Append step;
  for (int count = 0; count < 300; ++count) step.entries.push_back({event_of("x", row(random() % 60))});
  job->append(step);

  std::map<std::string, std::set<std::string>> failed_by_row;
  std::set<std::string> overtaken;
  Acknowledgement progress{.time = dawn.wall};
  std::vector<FinishedRun> finished;
  for (Run& run : log()) {
    progress.place.position = run.position + 1;
    if (const auto fate = random() % 3; fate == 0) {
      run.failed = true;
      failed_by_row[run.event.row].insert(run.event.id.text());
      progress.kept.push_back(run);
    } else {
      finished.push_back(finished_run(run.event, {}, dawn.wall));
      finished.back().position = run.position;
      finished.back().skipped = fate == 1;
      if (fate == 2) overtaken.merge(failed_by_row[run.event.row]);
    }
    if (random() % 10 != 0 && run.position < 300) continue;
    if (random() % 2 == 0) sink = job->open_sink(saved.sinks.at("out").id);
    sink->acknowledge(progress, std::exchange(finished, {}));
    progress.kept.clear();
  }

  std::set<std::string> marked;
  for (const RunReport& run : store->reports().runs({.status = "failed", .limit = 300})) {
    if (run.overtaken) marked.insert(run.id);
  }
  CHECK(marked == overtaken);
  const std::int64_t others = report().failed - std::ssize(overtaken);
  REQUIRE(std::min(others, std::ssize(overtaken)) > 10);
  const Retried retried = store->commands().retry_runs({"j"});
  CHECK(retried.runs == others);
  CHECK(retried.overtaken == std::ssize(overtaken));
  CHECK(store->commands().discard_runs({.job = "j", .overtaken = true}) == std::ssize(overtaken));
}

TEST_CASE_FIXTURE(Changes, "quiet rows wait for the sinks with latest, until an append takes them") {
  Append step{.table = table};
  for (std::size_t id = 0; id < 2500; ++id) step.quiet.push_back({RefillRow::Held::earlier, row(id)});
  CHECK(job->append(step)->has_refills);
  CHECK(sink->due_refills(dawn.wall, 1).refills.empty());
  CHECK(report_of("other").pending == 2500);

  std::vector<RefillRow> taken;
  for (DueRefills due; !(due = latest->due_refills(dawn.wall, 1500)).refills.empty();) {
    Append page{.refills = {latest_id}};
    for (const Refill& refill : due.refills) {
      taken.insert(taken.end(), refill.rows.begin(), refill.rows.end());
      page.refills.taken.push_back({.id = refill.id});
    }
    job->append(page);
  }
  CHECK(taken == step.quiet);
  CHECK(report_of("other").pending == 0);
}

TEST_CASE_FIXTURE(Changes, "a refill of a whole table replaces an unfinished one, and a later one waits") {
  const Refill later{.table = "t", .rows = {{.row = row(1)}}, .due = dawn.wall + 1h};
  job->append(
      {.refills = {.sink = latest_id, .added = {later, {.table = "t", .after = "5"}, {"t"}, {"unknown"}}}});
  const DueRefills due = latest->due_refills(dawn.wall, 100);
  REQUIRE(due.refills.size() == 1);
  CHECK((due.refills[0].is_of_whole_table() && due.refills[0].after.empty()));
  job->append({.refills = {.sink = latest_id, .taken = {due.refills[0]}}});
  CHECK(latest->due_refills(dawn.wall, 100).next_due == later.due);
  CHECK(latest->due_refills(later.due, 100).refills.at(0).rows == later.rows);
}

TEST_CASE_FIXTURE(Changes, "the other sinks are moved past a refill, whose events may then be gone") {
  Append refill = step_of("rr");
  for (Append::Entry& entry : refill.entries) {
    entry.event.source = EventSource::refill;
    entry.event.only_sinks = {"other"};
  }
  job->append(refill);
  job->append(step_of("a"));
  job->append(refill);
  CHECK(report_of("out").pending == 1);
  CHECK(report_of("other").pending == 5);
  latest->acknowledge({.place = {6}}, {});
  CHECK(rows_of(sink->read_log(1)) == "a");
  sink->acknowledge({.place = {4}}, {});
  CHECK(sink->read_log(4).empty());
  CHECK(report().backlog_bytes == 0);
}

TEST_CASE_FIXTURE(Changes, "an append that names a revision is refused once a checkpoint has come") {
  Append step = step_of("a");
  step.table = table;
  step.revision = job->open_table(table)->load().revision;
  job->append(step);
  const Checkpoint checkpoint{.progress = "of t", .revision = *step.revision};
  job->append({.table = table, .checkpoint = &checkpoint});
  CHECK_THROWS_AS(job->append(step), Superseded);
  CHECK(rows_of(log()) == "a");
}

TEST_CASE_FIXTURE(Contract, "retry and discard take failed runs, and tell the service") {
  job->append(step_of("abc"));
  const std::vector<Run> runs = log();
  keep(runs, [](Run& run) { run.failed = true, run.tries = 5; });
  CHECK(store->commands().discard_runs({"j", "out", runs[0].event.id.text()}) == 1);
  CHECK(store->commands().retry_runs({"j", "other"}).runs == 0);
  CHECK(store->commands().retry_runs({"j"}).runs == 2);
  CHECK(rows_of(due(now()).runs) == "bc");
  CHECK(due(now()).runs.front().tries == 0);
  CHECK(store->commands().discard_runs({"j"}) == 0);
  CHECK(job->row().command_revision == saved.command_revision + 4);
}

TEST_CASE_FIXTURE(Contract,
                  "a run that is discarded from the log stays so, whatever its worker saves later") {
  job->append(step_of("abc"));
  const std::vector<Run> runs = log();
  Acknowledgement late{.place = sink->place(), .kept = {runs[1]}};
  CHECK(store->commands().discard_runs({"j", "out", runs[1].event.id.text()}) == 1);
  CHECK(store->commands().discard_runs({"j", "out", runs[1].event.id.text()}) == 0);
  SUBCASE("it had failed") {
    late.place.pass(2);
  }
  SUBCASE("it was not reached") {
    late.kept.clear();
  }
  late.place.pass(1);
  sink->acknowledge(late, {});
  CHECK(sink->place() == SinkPlace{3});
  CHECK(report().sinks.at(0).pending == 1);
}

// The sink "other" runs after "out", and reads its answer.
struct StepsContract : Contract {
  using State = FirstStep::State;

  StepsContract() { link("out"); }

  void link(const std::string& first) {
    auto linked = job_named("j");
    linked->sinks.push_back(
        std::make_shared<SinkConfig>(SinkConfig{{.name = "other", .after = first, .reads_answer = true}}));
    config.jobs[0] = linked;
    store->ownership().take_jobs(config, {});
  }

  void finish(const FinishedStep& step, const std::list<Run>& removed = {}) {
    Acknowledgement progress{.place = sink->place(), .removed = removed, .time = dawn.wall, .steps = {step}};
    progress.place.pass(step.position);
    sink->acknowledge(progress, {});
  }

  // Saves the second step's run as waiting for the first.
  void await(Run run) {
    run.first_step.state = State::saved;
    Acknowledgement progress{.place = second->place(), .kept = {run}, .time = dawn.wall};
    progress.place.pass(run.position);
    second->acknowledge(progress, {});
  }

  FirstStep first_step(std::int64_t position) const { return second->first_steps({position}).at(0); }
  std::list<Run> second_due() const { return second->due_runs({Time::max(), 100, false, {}}).runs; }

  std::unique_ptr<SinkStore> second = job->open_sink(saved.sinks.at("other").id);
};

TEST_CASE_FIXTURE(StepsContract,
                  "a later step learns what became of the first, and its answer lasts until it is used") {
  job->append(step_of("abcdef"));
  keep({log().at(2)}, [](Run& run) { run.failed = true; });
  finish({1, false, std::string("\0one", 4)});
  finish({2, true});
  finish({5, false, ""});
  CHECK(first_step(1).answer == std::string("\0one", 4));
  CHECK(first_step(2).state == State::skipped);
  CHECK(first_step(3).state == State::saved);
  CHECK(first_step(4).state == State::straggling);
  CHECK(first_step(5).answer == "");
  CHECK(first_step(6).state == State::not_reached);
  CHECK(store->find_job("j")->sinks.at("other").first_sink == saved.sinks.at("out").id);

  store->commands().discard_runs({"j"});
  CHECK(first_step(3).state == State::discarded);
  second->acknowledge({.place = {7}}, {});
  finish({4, false, "too late"});
  finish({6, false, "too late"});
  CHECK(report().backlog_bytes == 0);
}

TEST_CASE_FIXTURE(StepsContract,
                  "a run that waits for its first step is pending, holds up none, and shares its fate") {
  job->append(step_of("x"));
  const Run logged = log().at(0);
  keep({logged}, [](Run& run) { run.failed = true; });
  await(logged);
  CHECK(second_due().empty());
  CHECK(second->first_waiting({x}, {}).empty());
  CHECK(report().sinks.at(1).pending == 1);
  CHECK(report().failed == 1);
  CHECK(store->reports().runs({.job = "j", .status = "queued"}).at(0).error == "waits for sink \"out\"");

  SUBCASE("retry") {
    CHECK(store->commands().retry_runs({"j"}).runs == 1);
    CHECK(second_due().empty());
    finish({1, false, "answer"}, due(Time::max()).runs);
    CHECK(second_due().front().first_step.answer == "answer");
    second->acknowledge({.place = second->place(), .removed = second_due()}, {});
  }
  SUBCASE("discard") {
    CHECK(store->commands().discard_runs({"j"}) == 1);
    CHECK(report().sinks.at(1).total.skipped == 1);
  }
  SUBCASE("`after` is taken out") {
    link("");
    store->commands().discard_runs({"j"});
    REQUIRE(rows_of(second_due()) == "x");
    CHECK_FALSE(second_due().front().first_step.is_pending());
    second->acknowledge({.place = second->place(), .removed = second_due()}, {});
  }
  CHECK(report().pending == 0);
  CHECK(report().backlog_bytes == 0);
}

TEST_CASE_FIXTURE(StepsContract, "a run is due at once if its first step ended while it was being saved") {
  job->append(step_of("x"));
  const Run logged = log().at(0);
  finish({1, false, "answer"});
  await(logged);
  CHECK(second_due().front().first_step.answer == "answer");
}

TEST_CASE_FIXTURE(Contract, "a sink's probing, its last send and a run's blame are kept") {
  job->append(step_of("a"));
  keep(log(), [](Run& run) { run.due = dawn.wall, run.is_blamed = true; });
  const SinkPlace left{
      .position = 2, .probing = {Probing::Try::far_probe, 2, 3, 4, 5}, .last_sent = dawn.wall};
  sink->acknowledge({left}, {});
  CHECK(sink->place() == left);
  CHECK(store->find_job("j")->sinks.at("out").last_sent == dawn.wall);
  CHECK(due(dawn.wall).runs.front().is_blamed);
}

TEST_CASE_FIXTURE(Contract, "a sink's values are its own, and can be deleted") {
  sink->remember({{"a", "1"}, {"b", std::string("\0\xff", 2)}});
  sink->remember({{"a", std::nullopt}});
  CHECK(sink->recall({"a", "b"}) ==
        std::vector<std::optional<std::string>>{std::nullopt, std::string("\0\xff", 2)});
  CHECK_FALSE(job->open_sink(saved.sinks.at("other").id)->recall({"b"}).at(0));
}

TEST_CASE_FIXTURE(Contract,
                  "what leaves the configuration is frozen, comes back whole, or goes with retention") {
  job->append(step_of("a"));
  const Config smaller{.jobs = {job_named("j", {"other", "new"})}};
  const SavedJobs frozen = store->ownership().take_jobs(smaller, {});
  CHECK(frozen.at("k").removed);
  CHECK(frozen.at("j").sinks.at("out").removed);
  CHECK(job->open_sink(frozen.at("j").sinks.at("new").id)->place().position == 2);
  CHECK_FALSE(store->ownership().take_jobs(config, {}).at("k").removed);
  CHECK(rows_of(log()) == "a");

  store->ownership().take_jobs(smaller, {});
  CHECK(store->upkeep().drop_older_than(now() + 1s) == Rows{"job \"k\""});
  CHECK(rows_of(log()) == "a");
  CHECK(store->commands().discard_runs({"j", "out", log().front().event.id.text()}) == 1);
  CHECK(store->upkeep().drop_older_than(now() + 1s) == Rows{"sink \"out\" of job \"j\""});
  CHECK_THROWS_AS(sink->place(), Superseded);
}

TEST_CASE_FIXTURE(Contract, "a rename replaces a job only if that has had no events") {
  job->append(step_of("a"));
  CHECK_FALSE(store->commands().rename_job(store->find_job("k")->id, "j"));
  CHECK(store->jobs().size() == 2);
  CHECK(store->commands().rename_job(saved.id, "k"));
  CHECK(store->find_job("k")->id == saved.id);
  store->commands().forget(saved.id, std::nullopt);
  CHECK(store->jobs().empty());
  CHECK_THROWS_AS(job->row(), Superseded);
}

TEST_CASE_FIXTURE(Contract, "a pause and a reset make the job catch up, and a reset ends a stop") {
  job->append({.timezone = "UTC", .last_tick = dawn.wall, .caught_up = true});
  CHECK(job->row().timezone == "UTC");
  CHECK(job->row().last_tick == dawn.wall);
  CHECK_FALSE(job->row().catching_up);
  CHECK(store->commands().set_paused(saved.id, true));
  CHECK_FALSE(store->commands().set_paused(saved.id, true));
  CHECK(job->row().catching_up);

  const EventId before = job->append(step_of("a"))->first_id;
  store->ownership().save_health({{saved.id, {JobState::stopped, "set back"}}});
  store->commands().end_reset(store->commands().begin_reset(*config.jobs[0], true).id);
  CHECK(report().health.state == JobState::ok);
  CHECK(job->append(step_of("a"))->first_id.was_reset_since(before.epoch));
}

TEST_CASE_FIXTURE(Contract,
                  "only another store's write counts as from outside, and shows in its own job's row") {
  const auto guest = place.open();
  const std::int64_t version = store->outside_version();
  job->append({.caught_up = true});
  CHECK(store->outside_version() == version);
  guest->open_job(saved.id, Store::Role::guest)->append(step_of("a", Destination::planned));
  CHECK(store->outside_version() != version);
  CHECK(store->find_job("j")->ids_given == 1);
  CHECK(store->find_job("k")->ids_given == 0);
}

TEST_CASE_FIXTURE(Contract, "retries and debounces are shortened, and dates are not") {
  job->append(step_of("a"));
  keep(log(), [](Run& run) { run.due = dawn.wall; });
  job->append(step_of("x", Destination::debouncing));
  job->append(step_of("y", Destination::planned));
  store->ownership().shorten_waits(1h);
  CHECK(rows_of(due(dawn.wall - 1h).runs) == "a");
  CHECK(job->timers_due(Destination::debouncing, dawn.wall).at(0).event.due == dawn.wall - 1h);
  CHECK(job->timers_due(Destination::planned, dawn.wall - 1s).empty());
}

TEST_CASE_FIXTURE(Contract, "a table came later if an earlier listing would have found it") {
  const auto list = [&](const char* pattern, const Rows& names) {
    const TableSpec entry{.name = pg::QualifiedName::parse("unnamed"),
                          .pattern = pg::TablePattern::parse(pattern)};
    std::vector<TableSpec> present;
    for (const std::string& name : names) present.push_back(entry.for_match(pg::QualifiedName::parse(name)));
    return job->save_listing({&entry, 1}, present);
  };
  CHECK(job->listed_patterns().empty());
  const MatchedTable first = list("a*", {"a1"}).tables.at(0);
  CHECK_FALSE(first.came_later);
  CHECK(job->table_id("a1") == first.id);

  const SavedListing wider = list("*2", {"a2", "b2"});
  CHECK(wider.tables.at(0).came_later);
  CHECK_FALSE(wider.tables.at(1).came_later);
  CHECK(job->listed_patterns() == std::vector{pg::TablePattern::parse("*2")});

  const SavedListing fewer = list("*2", {"a2"});
  CHECK(fewer.gone == Rows{"b2"});
  CHECK(fewer.tables.at(0).came_later);
  const MatchedTable back = list("*2", {"a2", "b2"}).tables.at(1);
  CHECK(back.id == wider.tables.at(1).id);
  CHECK(back.came_later);

  // The configured job has no pattern.
  store->ownership().take_jobs(config, {});
  CHECK(job->listed_patterns().empty());
}

TEST_CASE_FIXTURE(Contract, "the agent's own writes are found for a page of rows at once") {
  CHECK_FALSE(job->has_own_writes(table));
  const std::uint64_t epoch = job->append(step_of("a"))->first_id.epoch;
  const WriteRecord record{{{table, {7, "era", {"j"}, true}, {{"1", "old", 5}, {"2", "gone", 6, true}}}},
                           {{table, {"1", R"({"id":1})", "old", epoch}}}};
  store->own_writes().save(record);
  const auto found = job->writers_of(table, {{"1", 7}, {"3", 7}, {"1", 8}});
  CHECK(found.at(0)->row->earlier_xmin == 5);
  CHECK(found.at(0)->earlier_was_cause);
  CHECK(found.at(1)->write.chain == Rows{"j"});
  CHECK_FALSE(found.at(1)->row);
  CHECK_FALSE(found.at(2));
  CHECK(store->own_writes().latest_causes(table, 10) == Rows{R"({"id":1})"});
  CHECK(job->deleters_of(table, {"1", "2"}) == std::map<std::string, std::uint32_t>{{"2", 7}});
  job->append({.table = table, .settled_deletions = {"2"}});
  CHECK(job->deleters_of(table, {"2"}).empty());
  store->own_writes().withdraw(record);
  CHECK_FALSE(job->has_own_writes(table));
}

}  // namespace
}  // namespace rowcall::state
