#include <doctest/doctest.h>

#include <array>
#include <random>
#include <tuple>
#include <utility>

#include "agent/state/codecs/history_codec.hpp"
#include "agent/timing/due.hpp"
#include "tests/agent/support.hpp"

namespace rowcall::state {
namespace {

using namespace testing;
using enum Attempt::Outcome;
using Texts = std::vector<std::string>;

// What every back end of the store must do for the history and the listing of runs.
struct HistoryContract {
  StatePlace place;
  Config config{.jobs = {job_named("j", {"out", "other"}), job_named("k")}};
  std::unique_ptr<Store> store = place.open();
  SavedJobs saved = store->ownership().take_jobs(config, {});
  std::unique_ptr<JobStore> job = store->open_job(saved.at("j").id, Store::Role::owner);
  std::unique_ptr<JobStore> second_job = store->open_job(saved.at("k").id, Store::Role::owner);
  std::unique_ptr<SinkStore> sink = job->open_sink(saved.at("j").sinks.at("out").id);
  std::unique_ptr<SinkStore> second_sink = second_job->open_sink(saved.at("k").sinks.at("out").id);
  std::int64_t last_number = 1'000'000;

  static Event event_with(const std::string& key, Time time) {
    Event event = event_of(key, R"({"name":"Ada Lovelace","id":)" + key + "}");
    event.time = event.due = time;
    return event;
  }

  FinishedRun delivered(const std::string& key, Time time, Attempts attempts = {}) {
    Event event = event_with(key, time - 1s);
    event.id = {77, ++last_number};
    FinishedRun run = finished_run(event, std::move(attempts), time);
    run.tries = 1;
    return run;
  }

  // The key of each is a number, which is also the seconds after dawn at which it finished.
  void deliver(SinkStore& to, int first, int last, int per_commit) {
    std::vector<FinishedRun> runs;
    for (int key = first; key <= last; ++key) {
      runs.push_back(delivered(std::to_string(key), dawn.wall + key * 1s));
      if (std::ssize(runs) < per_commit && key < last) continue;
      to.acknowledge({.place = to.place()}, runs);
      runs.clear();
    }
  }

  void append(const std::string& key, Time time, Destination destination = Destination::log) {
    Append step;
    step.entries.push_back({event_with(key, time), destination});
    job->append(step);
  }

  // Makes the next event of the log a failed run.
  void fail(const Attempts& attempts) {
    Acknowledgement progress{.place = sink->place()};
    Run& run = progress.kept.emplace_back(sink->read_log(progress.place.position).front());
    run.failed = true;
    run.attempts = attempts;
    run.error = attempts.back().detail;
    progress.place.pass(run.position);
    sink->acknowledge(progress, {});
  }

  // Of all pages.
  Texts keys(const RunFilter& filter) const {
    Texts found;
    for (std::optional<RunPosition> after;;) {
      const RunPage page = store->reports().list_runs(filter, after);
      REQUIRE(page.runs.size() <= filter.limit);
      REQUIRE((!after || !page.runs.empty()));
      for (const RunReport& run : page.runs) found.push_back(run.key.text());
      if (!page.next) return found;
      after = RunPosition::parse(page.next->text());
      REQUIRE(after == page.next);
    }
  }

  RunReport only(const RunFilter& filter) const {
    const RunPage page = store->reports().list_runs(filter, std::nullopt);
    REQUIRE(page.runs.size() == 1);
    return page.runs[0];
  }
};

Texts counting_down(int from, int to) {
  Texts numbers;
  for (int number = from; number >= to; --number) numbers.push_back(std::to_string(number));
  return numbers;
}

TEST_CASE_FIXTURE(HistoryContract, "every finished run is kept, however many a commit has") {
  deliver(*sink, 1, 300, 1);
  deliver(*sink, 301, 2000, 70);
  deliver(*sink, 2001, 14'000, 11'990);
  CHECK(keys({.limit = 3000}) == counting_down(14'000, 1));
  for (const char* key : {"1", "300", "1234", "13990", "14000"}) CHECK(keys({.key = key}) == Texts{key});
  CHECK(keys({.id = EventId{77, 1'001'234}.text()}) == Texts{"1234"});
  CHECK(keys({.id = EventId{78, 1'001'234}.text()}).empty());
  CHECK(keys({.since = dawn.wall + 13'500s}) == counting_down(14'000, 13'500));
  const auto last_two = store->reports().runs({.limit = 2});
  REQUIRE(last_two.size() == 2);
  CHECK(last_two[0].key.text() == "13999");
  CHECK(store->reports().history().since == dawn.wall + 1s);
}

TEST_CASE_FIXTURE(HistoryContract, "a finished run keeps its key, times and tries, but not its row") {
  const Reason said = Reason::quoting("HTTP 422", "4711 is locked");
  FinishedRun run = delivered(
      "4711", dawn.wall + 9s,
      {{dawn.wall, failed, said}, {dawn.wall, failed, Reason::quoting("HTTP 400", "who is Ada Lovelace?")}});
  run.duration = 25ms;
  sink->acknowledge({.place = sink->place()}, {&run, 1});
  // The same again, as after a commit whose answer was lost.
  sink->acknowledge({.place = sink->place()}, {&run, 1});
  const RunReport found = only({.with_rows = true, .with_outside_words = true});
  CHECK(found.key == Json(4711));
  CHECK(found.table == "t");
  CHECK(found.found == dawn.wall + 8s);
  CHECK(found.duration == 25ms);
  CHECK(found.attempts ==
        Attempts{{dawn.wall, failed, said}, {dawn.wall, failed, "HTTP 400"}, {dawn.wall + 9s, ok}});
  CHECK(only({}).attempts.front().detail == "HTTP 422");
  CHECK(keys({.text = "locked"}).empty());
  CHECK_FALSE(found.row);
}

TEST_CASE_FIXTURE(HistoryContract, "pages list the runs of all kinds and sinks, the newest first") {
  append("2", dawn.wall + 2s);
  fail({{dawn.wall + 30s, failed, "HTTP 500: Out Of Stock"}});
  append("7", dawn.wall + 7s);
  append("4", dawn.wall + 4s);
  append("5", dawn.wall + 5s, Destination::planned);
  deliver(*sink, 3, 3, 1);
  deliver(*second_sink, 6, 6, 1);
  for (const std::size_t limit : {1, 2, 3, 10, 11})
    CHECK(keys({.limit = limit}) == Texts{"7", "7", "6", "5", "5", "4", "4", "3", "2", "2"});
  CHECK(keys({.job = "j", .sink = "out", .limit = 2}) == Texts{"7", "5", "4", "3", "2"});
  CHECK(keys({.status = "ok"}) == Texts{"6", "3"});
  CHECK(keys({.only_jobs = {"k"}}) == Texts{"6"});
  for (const char* key : {"2", "4", "5"}) CHECK(keys({.key = key}) == Texts{key, key});
  CHECK(keys({.text = "of stock"}) == Texts{"2"});
  CHECK(keys({.text = "OTHER"}) == Texts{"7", "5", "4", "2"});
  CHECK(keys({.text = only({.job = "k"}).id}) == Texts{"6"});
  // Its event is older, but its try is not.
  CHECK(keys({.since = dawn.wall + 20s}) == Texts{"2"});

  const RunPage first = store->reports().list_runs({.limit = 2}, std::nullopt);
  append("8", dawn.wall + 8s);
  CHECK(store->reports().list_runs({.limit = 1}, first.next).runs.at(0).key.text() == "6");
}

TEST_CASE_FIXTURE(HistoryContract, "a key is found whole, however it is written") {
  for (const char* key : {"47", "471", R"("9999")", R"("47 b")", R"([4,7])", R"([4,"a,b"])", R"("q\"\n")"}) {
    const FinishedRun run = delivered(key, dawn.wall);
    sink->acknowledge({.place = sink->place()}, {&run, 1});
  }
  // This moves them into one chunk with integers among which "9999" is not.
  deliver(*sink, 8000, 8400, 500);
  CHECK(keys({.key = "47"}) == Texts{"47"});
  for (const char* key : {"47 b", R"("47 b")"}) CHECK(keys({.key = key}) == Texts{"47 b"});
  for (const char* key : {"4,7", "[4,7]", "[4, 7]"}) CHECK(keys({.key = key}) == Texts{"[4,7]"});
  for (const char* key : {"4,a,b", R"([4,"a,b"])"}) CHECK(keys({.key = key}) == Texts{R"([4,"a,b"])"});
  CHECK(keys({.key = "q\"\n"}) == Texts{"q\"\n"});
  for (const char* key : {"4", "47b", "47 B", ""}) CHECK(keys({.key = key}).empty());
  CHECK(keys({.text = "47 "}) == Texts{"47 b"});
  CHECK(keys({.key = "9999"}) == Texts{"9999"});
}

TEST_CASE_FIXTURE(HistoryContract, "a saved run keeps its tries, through a retry and a discard") {
  const Attempts attempts{{dawn.wall, failed, "busy"},
                          {dawn.wall + 1s, failed, "busy"},
                          {dawn.wall + 2s, unreachable, "refused"},
                          {dawn.wall + 3s, failed, Reason::quoting("HTTP 422", "no Ada Lovelace here")}};
  append("1", dawn.wall);
  fail(attempts);
  CHECK(only({.status = "failed", .with_outside_words = true}).attempts == attempts);
  const RunReport without_words = only({.status = "failed"});
  CHECK(without_words.error == "HTTP 422 (`rowcall runs --id " + without_words.id + "` shows the rest)");
  CHECK(keys({.text = "lovelace", .with_outside_words = true}) == Texts{"1"});
  CHECK(keys({.text = "lovelace"}).empty());
  CHECK(keys({.text = "http 422"}) == Texts{"1"});

  store->commands().retry_runs({"j"});
  CHECK(sink->due_runs({Time::max(), 1, false, {}}).runs.front().attempts == attempts);
  store->commands().discard_runs({"j", "out", only({.sink = "other"}).id});
  const RunReport discarded = only({.status = "skipped", .key = "1", .with_outside_words = true});
  REQUIRE(discarded.attempts.size() == 4);
  CHECK(discarded.attempts.back().detail == "HTTP 422");
  store->commands().forget(saved.at("j").id, saved.at("j").sinks.at("other").id);
  CHECK(store->reports().jobs(config).at(0).backlog_bytes == 0);
}

TEST_CASE_FIXTURE(HistoryContract, "exactly the runs that are older than the retention go") {
  deliver(*sink, 1, 5000, 1000);
  deliver(*sink, 5001, 5010, 1);
  for (const int first_kept : {2500, 5005}) {
    store->upkeep().drop_older_than(dawn.wall + first_kept * 1s);
    CHECK(keys({.limit = 5000}) == counting_down(5010, first_kept));
    CHECK(store->reports().history().since == dawn.wall + first_kept * 1s);
  }
  store->upkeep().drop_older_than(dawn.wall + 2h);
  CHECK_FALSE(store->reports().history().since);
  CHECK(store->reports().history().bytes == 0);
}

TEST_CASE_FIXTURE(HistoryContract, "the history stays within its size, and the oldest of any job go first") {
  config.history = 10'000;
  store->ownership().take_jobs(config, {});
  deliver(*second_sink, 1, 3, 1);
  for (int first = 4; first < 20'000; first += 1000) {
    deliver(*sink, first, first + 999, 1000);
    REQUIRE(store->reports().history().bytes <= config.history);
  }
  const Time since = *store->reports().history().since;
  CHECK(since > dawn.wall + 3s);
  store->upkeep().drop_older_than(dawn.wall);
  const Texts kept = keys({.limit = 20'000});
  CHECK(kept.size() >= 2000);
  CHECK(kept == counting_down(20'003, static_cast<int>((since - dawn.wall) / 1s) + 1));

  SUBCASE("a size of 0 keeps none") {
    config.history = 0;
    store->ownership().take_jobs(config, {});
    store->upkeep().drop_older_than(dawn.wall);
    deliver(*sink, 1, 3, 1);
  }
  SUBCASE("a forgotten job takes its runs along") {
    store->commands().forget(saved.at("j").id, std::nullopt);
  }
  CHECK(keys({}).empty());
  CHECK(store->reports().history().bytes == 0);
}

TEST_CASE("only a position's own text is one") {
  for (const char* text : {"", "1", "1.2", "1.2.3.", "1,2,3", "a.b.c", "1.2.99999999999999999999"})
    CHECK_FALSE(RunPosition::parse(text));
}

TEST_CASE("texts of finished runs read back the same, also when they are continued or joined") {
  std::minstd_rand random(1);
  const auto one_of = [&](std::int64_t count) { return static_cast<std::int64_t>(random() % count); };
  const auto fields = [](const RunView& run) {
    return std::tuple(run.id, run.status, run.tries, run.error, run.duration, run.time, run.found, run.table,
                      run.key, run.attempts);
  };
  const std::array<std::string_view, 3> texts{"", "a", "other"};
  std::vector<RunView> runs;
  std::string joined;
  HistoryWriter writer;
  for (int count = 0; count < 2000; ++count) {
    if (one_of(20) == 0) writer = HistoryWriter(writer.bytes());
    if (one_of(20) == 0) joined += std::exchange(writer, HistoryWriter()).bytes();
    runs.push_back({{one_of(2) * UINT64_MAX, one_of(4)},
                    static_cast<RunStatus>(one_of(2)),
                    one_of(2),
                    texts[one_of(3)],
                    Duration(one_of(2)),
                    dawn.wall + one_of(2) * 1h,
                    Time(one_of(2) * -1h),
                    texts[one_of(3)],
                    texts[one_of(3)],
                    texts[one_of(3)]});
    writer.add(runs.back());
  }
  joined += writer.bytes();
  HistoryReader reader(joined);
  for (const RunView& run : runs) REQUIRE((fields(*reader.next()) == fields(run)));
  CHECK(reader.next() == nullptr);
  CHECK_THROWS_AS(HistoryWriter(joined + '\x10'), Failure);
}

TEST_CASE("a list of tries stays short, and keeps its first and last") {
  Attempts attempts;
  for (int second = 0; second < 500; ++second) add_attempt(attempts, {dawn.wall + second * 1s, unreachable});
  CHECK(attempts == Attempts{{dawn.wall + 499s, unreachable}});
  for (int second = 500; second < 1000; ++second) add_attempt(attempts, {dawn.wall + second * 1s, failed});
  CHECK(attempts.size() == 50);
  CHECK(attempts.front().outcome == unreachable);
  CHECK(attempts.back().time == dawn.wall + 999s);
}

TEST_CASE("a time in the past is a duration, a date, or a date and time") {
  const auto parsed = [](const char* text) { return format_time(parse_past_time(text, dawn.wall)); };
  CHECK(parsed("1h30m") == "2029-12-31T22:30:00.000Z");
  CHECK(parsed("2026-10-02") == "2026-10-02T00:00:00.000Z");
  CHECK(parsed("2026-10-02 14:30") == "2026-10-02T14:30:00.000Z");
  CHECK(parsed("2026-10-02T14:30:01.5+02:00") == "2026-10-02T12:30:01.500Z");
  for (const char* text : {"", "yesterday", "2026-02-30"}) CHECK_THROWS_AS(parsed(text), Error);
}

}  // namespace
}  // namespace rowcall::state
