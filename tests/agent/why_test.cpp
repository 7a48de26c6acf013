#include <doctest/doctest.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "agent/why/answer.hpp"
#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

using Stage = RowTrace::Stage;
using Age = RowTrace::Age;
using Wait = state::RunReport::Wait;

// A healthy job that started an hour ago, and has taken a row that came after that.
struct Case {
  std::shared_ptr<JobConfig> job = job_named("j", {"out", "then"});
  why::Facts facts{.job = *job,
                   .report = {.name = "j", .state = state::JobState::ok},
                   .agent_is_running = true,
                   .time = dawn.wall,
                   .history_from = dawn.wall - 2h,
                   .table = "t"};
  why::RowFacts& row = facts.found.emplace(
      why::RowFacts{.table = job->tables[0],
                    .origin = {"t", {"id"}, "id"},
                    .timezone = "UTC",
                    .row = R"({"id":7,"v":"a"})",
                    .trace = {.stage = Stage::taken, .age = Age::above_start, .started = dawn.wall - 1h}});

  void watch_changes() {
    job->events = {EventKind::insert, EventKind::update, EventKind::remove};
    row.table.keeps_copy = true;
  }
  state::RunReport& add_run(const std::string& status, std::int64_t number = 1,
                            const std::string& sink = "out") {
    return facts.runs.emplace_back(state::RunReport{.id = EventId{1, number}.text(),
                                                    .sink = sink,
                                                    .status = status,
                                                    .found = dawn.wall,
                                                    .cause = state::RunCause()});
  }
  void await(Stage stage, const Change& change) {
    row.trace.stage = stage;
    row.trace.changes.push_back(change);
  }
  why::Answer answer() const { return why::answer_for(facts, "7"); }
  std::string_view word() const { return name_of(answer().kind); }
  bool says(const std::string& part) const {
    return answer().reason.sentence.find(part) != std::string::npos;
  }
};

TEST_CASE_FIXTURE(Case, "a missing row comes before where, and where before when and the start") {
  row.trace.age = Age::old;
  CHECK(word() == "before_job");
  job->when = Expression::parse("v = 'b'");
  CHECK(word() == "fails_when");
  CHECK(Json(answer().values).dump() == R"({"v":"a"})");
  row.passes_where = false;
  CHECK(word() == "fails_where");
  row.row.reset();
  CHECK(word() == "no_such_row");
}

TEST_CASE_FIXTURE(Case, "the run that most needs the operator gives the answer") {
  add_run("ok");
  CHECK(word() == "delivered");
  add_run("queued", 2).wait = Wait::timer;
  CHECK(word() == "waits_for_timer");
  add_run("queued", 3, "then").wait = Wait::first_step;
  CHECK(word() == "waits_for_step");
  add_run("queued", 4);
  CHECK(word() == "queued");
  add_run("running", 5);
  CHECK(word() == "running");
  add_run("queued", 6).tries = 1;
  CHECK(word() == "retrying");
  add_run("failed", 7);
  CHECK(word() == "failed");
}

TEST_CASE_FIXTURE(Case, "of finished runs, those of the latest event count") {
  add_run("failed", 1).overtaken = true;
  add_run("ok", 2);
  CHECK(word() == "delivered");
  add_run("skipped", 3);
  CHECK(word() == "skipped");
  add_run("ok", 3, "then");
  CHECK(says("delivered to sink \"then\""));
  CHECK(answer().notes.at(0).sentence.starts_with("its insert was skipped for sink \"out\""));
}

TEST_CASE_FIXTURE(Case, "a change that is yet to be found is judged as the pipeline would") {
  watch_changes();
  add_run("ok");
  await(Stage::awaits_sweep, {EventKind::update, *row.row, R"({"id":7,"v":"b"})"});
  CHECK(word() == "waits_for_sweep");
  job->when = Expression::parse("$Event.data.changed.v.oldVal = 'b'");
  CHECK(word() == "waits_for_sweep");
  job->when = Expression::parse("$Event.data.changed.v.oldVal = 'c'");
  CHECK(word() == "fails_when");
  job->changed = {"w"};
  CHECK(word() == "not_watched");
}

TEST_CASE_FIXTURE(Case, "of a log's changes, any that fires is waited for") {
  await(Stage::awaits_poll, {EventKind::insert, *row.row});
  await(Stage::awaits_poll, {EventKind::remove, *row.row});
  row.row.reset();
  CHECK(word() == "waits_for_poll");
}

TEST_CASE_FIXTURE(Case, "a row that has stopped passing hides its run only if the job watches updates") {
  add_run("ok");
  job->when = Expression::parse("v = 'b'");
  CHECK(word() == "delivered");
  watch_changes();
  CHECK(word() == "fails_when");
  job->when = Expression::parse("$Event.event = 'update'");
  CHECK(word() == "delivered");
}

TEST_CASE_FIXTURE(Case, "a wait names only what holds up that part of the job") {
  using enum state::JobProblem::Kind;
  facts.report.problems = {{polls_failing, "", "polls fail", "mend them"},
                           {sink_unreachable, "then", "then is away", "call it"},
                           {sink_unreachable, "out", "out is away", "start it"}};
  await(Stage::awaits_poll, {EventKind::insert, *row.row});
  CHECK(answer().hint == "mend them");
  add_run("queued");
  CHECK(answer().hint == "start it");
  facts.report.problems.clear();
  facts.agent_is_running = false;
  CHECK(says("but no agent is running"));
  facts.report.state = state::JobState::paused;
  CHECK(says("but the job is paused"));
}

TEST_CASE_FIXTURE(Case, "without a trace of the cause, only the possible ones are named") {
  row.trace.age = Age::unknown;
  CHECK(word() == "before_job");
  row.table.where = "v = 'a'";
  CHECK(word() == "no_run");
  CHECK(says("either it did not pass `where`"));
  row.trace.age = Age::above_start;
  CHECK(word() == "fails_where");
  row.trace.age = Age::below_start;
  CHECK(word() == "before_job");
  facts.report.problems = {{state::JobProblem::Kind::rows_in_doubt}};
  CHECK(says("may have been missed"));
  facts.report.problems.clear();
  facts.history_from = dawn.wall;
  CHECK(word() == "no_run");
  CHECK(says("older than the history"));
}

TEST_CASE_FIXTURE(Case, "a condition on the change is blamed only for a row that has been written") {
  watch_changes();
  job->when = Expression::parse("$Event.data.changed.v.newVal = 'a'");
  row.trace.age = Age::old;
  CHECK(word() == "before_job");
  row.trace.age = Age::written;
  CHECK(word() == "fails_when");
}

TEST_CASE_FIXTURE(Case, "a key is quoted for the shell in a hint") {
  row.trace.age = Age::old;
  CHECK(why::answer_for(facts, "it's $x").hint.starts_with(R"(`rowcall fire j --key 'it'\''s $x'`)"));
}

}  // namespace
}  // namespace rowcall::testing
