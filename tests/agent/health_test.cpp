#include <doctest/doctest.h>

#include <deque>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "agent/health/diagnosis.hpp"
#include "agent/health/episodes.hpp"
#include "tests/agent/support.hpp"

namespace rowcall::testing {
namespace {

using health::Episodes;
using state::JobState;
using Kind = state::JobProblem::Kind;
using Texts = std::vector<std::string>;

// A job that polls every minute, and last did so at dawn.
struct Diagnosed {
  state::JobReport job{.name = "j",
                       .state = JobState::ok,
                       .health = {.last_poll = dawn.wall},
                       .sinks = {{"out"}},
                       .standing = {state::Listing::enabled,
                                    state::Runner::present,
                                    {.has_tables = true, .interval = 1min, .max_backlog = 1'000'000'000}}};
  state::HealthSettings& settings = job.standing.settings;
  state::SinkReport& sink = job.sinks.front();

  Texts kinds(Duration after_dawn = 0s) const {
    Texts names;
    for (const auto& problem : health::problems_of(job, dawn.wall + after_dawn))
      names.push_back(name_of(problem.kind));
    return names;
  }
};

TEST_CASE_FIXTURE(Diagnosed,
                  "a poll is stale three intervals after it was due, unless its grace period began later") {
  CHECK(kinds(4min).empty());
  CHECK(kinds(4min + 1ms) == Texts{"polls_stale"});
  job.health.grace_began = dawn.wall + 1h;
  CHECK(kinds(1h + 3min).empty());
  CHECK(health::is_unproven(job, dawn.wall + 1h));
  CHECK(kinds(1h + 4min) == Texts{"polls_stale"});
  settings.has_tables = false;
  CHECK(kinds(24h).empty());
}

TEST_CASE_FIXTURE(Diagnosed, "a job owes its first poll once an agent has started it") {
  job.state = JobState::never_polled;
  job.health = {};
  job.standing.runner = state::Runner::none_yet;
  CHECK(kinds(24h) == Texts{"never_started"});
  job.standing.runner = state::Runner::present;
  job.health.grace_began = dawn.wall;
  CHECK(kinds(24h) == Texts{"polls_stale"});
}

TEST_CASE_FIXTURE(Diagnosed, "a wait is a problem only once it makes a poll stale") {
  job.state = JobState::waiting;
  job.health.error = "the table is locked";
  CHECK(kinds(1min).empty());
  CHECK(health::problems_of(job, dawn.wall + 11min).at(0).cause ==
        "a poll is 10m overdue: the table is locked");
}

TEST_CASE_FIXTURE(Diagnosed,
                  "the gravest problem comes first, and a pause leaves only those that stay true") {
  job.state = JobState::failing;
  job.backlog_bytes = settings.max_backlog;
  sink = {
      .name = "out", .state = "unreachable", .failed = 1, .retrying_run_error = "500", .broken_rules = {"r"}};
  CHECK(kinds(1h) ==
        Texts{"polls_failing", "sink_unreachable", "runs_failed", "rule_broken", "backlog_nearly_full"});
  job.state = JobState::paused;
  CHECK(kinds(1h) == Texts{"runs_failed", "backlog_nearly_full"});
  sink.state = "removed";
  CHECK(kinds(1h) == Texts{"sink_removed", "backlog_nearly_full"});
  sink.failed = 0;
  CHECK(kinds(1h) == Texts{"backlog_nearly_full"});
  job.backlog_bytes = settings.max_backlog / 5 * 4;
  CHECK(kinds(1h).empty());
}

TEST_CASE_FIXTURE(Diagnosed,
                  "a job whose service is gone is unwell after a restart's time, whatever its rhythm") {
  job.standing.runner = state::Runner::gone;
  job.state = JobState::failing;
  CHECK(kinds(10s) == Texts{"polls_failing"});
  CHECK(kinds(11s) == Texts{"no_agent"});
  settings.has_tables = false;
  CHECK(kinds(11s) == Texts{"no_agent"});
  job.state = JobState::stopped;
  CHECK(kinds(11s) == Texts{"job_stopped", "no_agent"});
  job.state = JobState::paused;
  CHECK(kinds(11s).empty());
}

TEST_CASE_FIXTURE(Diagnosed, "a job that owes no poll misses its cron once runs wait for too long") {
  settings.has_tables = false;
  CHECK(kinds(24h).empty());
  job.pending = 1;
  sink.oldest_pending = dawn.wall + 24h;
  CHECK(kinds(24h + 4min).empty());
  CHECK(kinds(24h + 5min) == Texts{"no_agent"});
  job.is_known_to_an_agent = true;
  CHECK(kinds(24h + 5min).empty());
}

TEST_CASE_FIXTURE(Diagnosed, "a removed job is unwell while it has anything undelivered") {
  job.state = JobState::removed;
  CHECK(kinds(24h).empty());
  for (std::int64_t* count : {&job.pending, &job.failed, &job.timers}) {
    *count = 1;
    CHECK(kinds() == Texts{"job_removed"});
    *count = 0;
  }
}

TEST_CASE(
    "once an agent has taken a job and not given it up, no other host's configuration changes its standing") {
  auto enabled = job_named("j", {"other"});
  auto disabled = job_named("j", {});
  disabled->enabled = false;
  for (unsigned bits = 0; bits < 32; ++bits) {
    const bool is_run = (bits & 1U) != 0;
    state::StandingFacts facts{
        .taken = {{"a", (bits & 2U) != 0 ? state::Listing::enabled : state::Listing::disabled,
                   (bits & 4U) != 0, state::HealthSettings::of(*job_named("j"))}},
        .is_asked_at_home = false,
        .any_agent_is_live = is_run || (bits & 24U) != 0,
        .a_live_agent_knows_it = is_run || (bits & 16U) != 0,
        .a_live_agent_runs_it = is_run};
    const state::Standing without = standing_of(facts);
    CHECK((without.listing == state::Listing::enabled) == ((bits & 3U) != 0));
    CHECK((without.runner == state::Runner::gone) == ((bits & 5U) == 0));
    for (const JobConfig* configured : {enabled.get(), disabled.get()}) {
      facts.configured = configured;
      const state::Standing with = standing_of(facts);
      // Only this host knows that the job is wanted again.
      if (configured->enabled && without.listing == state::Listing::disabled) {
        CHECK((with.listing == state::Listing::enabled && with.runner == state::Runner::none_yet));
        continue;
      }
      CHECK(std::pair(with.listing, with.runner) == std::pair(without.listing, without.runner));
      CHECK(with.settings.encode() == facts.taken->settings.encode());
    }
  }
}

TEST_CASE("the settings by which health is judged are saved whole") {
  const state::HealthSettings settings{
      true, 5s, Cron::parse("@daily"), "UTC", 7s, 9, {{"a", true, false}, {"b", false, true}}};
  const auto read = state::HealthSettings::decode(settings.encode());
  CHECK(read.encode() == settings.encode());
  CHECK((read.timeout == 7s && read.schedule && read.find_sink("b")->has_rules_table));
}

// The sink "chat". Each look starts from what the last one saved, as after a restart.
struct Alerted {
  std::deque<state::JobReport> jobs;
  std::string saved;
  Time time = dawn.wall;
  bool are_unproven = false;
  std::int64_t pending = 0;
  std::vector<Json> last;

  state::JobReport& add(Kind kind, const std::string& sink = "out") {
    const std::int64_t id = std::ssize(jobs) + 1;
    return jobs.emplace_back(state::JobReport{
        .name = "j" + std::to_string(id), .id = id, .problems = {{kind, sink, "why", "how"}}});
  }

  Texts look(Duration later = 0s) {
    std::vector<Episodes::Job> seen;
    seen.reserve(jobs.size());
    for (const auto& job : jobs) seen.push_back({&job, are_unproven});
    Episodes episodes("chat", saved);
    last = episodes.advance({seen, time += later, 5s, pending});
    saved = episodes.encode();
    Texts told;
    for (const Json& alert : last)
      told.push_back(alert.find("job")->text() + ' ' + alert.find("state")->text());
    return told;
  }
};

TEST_CASE_FIXTURE(Alerted, "an episode is told once when it is more than a blip, and once when it is over") {
  auto& job = add(Kind::sink_unreachable);
  CHECK(look().empty());
  CHECK(look(89s).empty());
  CHECK(look(1s) == Texts{"j1 unwell"});
  CHECK(last.at(0).find("text")->text() == "Job \"j1\" is unwell.\n- why\n  hint: how");
  CHECK(look(30s).empty());
  job.problems.clear();
  CHECK(look(1min).empty());
  CHECK(look(5s) == Texts{"j1 recovered"});
  CHECK(last.at(0).dump() ==
        R"({"job":"j1","state":"recovered","problems":[],"text":"Job \"j1\" has recovered, after 3m."})");
  CHECK(look(1h).empty());
}

TEST_CASE_FIXTURE(Alerted, "each new kind of problem is told, at once or when it has lasted") {
  auto& job = add(Kind::runs_failed);
  CHECK(look() == Texts{"j1 unwell"});
  job.problems.push_back({Kind::polls_failing});
  CHECK(look(1h).empty());
  CHECK(look(90s) == Texts{"j1 unwell"});
  CHECK(last.at(0).find("problems")->items().size() == 2);
  job.problems.back() = {Kind::job_stopped};
  CHECK(look(1s) == Texts{"j1 unwell"});
  CHECK(look(1h).empty());

  SUBCASE("also one that has been over") {
    job.problems.pop_back();
    CHECK(look().empty());
    CHECK(look(5s).empty());
    job.problems.push_back({Kind::job_stopped});
    CHECK(look() == Texts{"j1 unwell"});
  }
  SUBCASE("but not one that was only hidden") {
    job.problems.pop_back();
    are_unproven = true;
    CHECK(look().empty());
    CHECK(look(1h).empty());
    job.problems.push_back({Kind::job_stopped});
    CHECK(look().empty());
  }
}

TEST_CASE_FIXTURE(Alerted, "whatever comes and goes, a lasting problem is told, and no flood results") {
  constexpr std::array kinds{Kind::job_stopped, Kind::polls_failing, Kind::runs_failed, Kind::runs_retrying,
                             Kind::no_agent};
  auto& job = add(Kind::runs_failed);
  job.problems.clear();
  std::mt19937 random(7);
  std::map<Kind, Time> present_since;
  std::map<std::string, Time> told_at;
  std::map<Kind, Time> seen_at;
  std::map<Kind, Time> new_at;
  std::int64_t unwell_alerts = 0;
  for (int step = 0; step < 1500; ++step) {
    const Kind toggled = kinds.at(random() % kinds.size());
    if (random() % 8 == 0 && present_since.erase(toggled) == 0) present_since[toggled] = time;
    job.problems.clear();
    for (const auto& [kind, since] : present_since) job.problems.push_back({kind});
    unwell_alerts += std::ranges::count(look(10s), "j1 unwell");
    for (const Json& alert : last) {
      for (const Json& problem : alert.at("problems").items()) told_at[problem.at("kind").text()] = time;
    }
    for (const auto& [kind, since] : present_since) {
      // After two looks without it, it is a new problem.
      if (time - std::exchange(seen_at[kind], time) > 20s) new_at[kind] = time;
      if (time - new_at[kind] >= Episodes::longest_blip + Episodes::refill)
        REQUIRE(told_at[name_of(kind)] >= new_at[kind]);
    }
  }
  CHECK(unwell_alerts > 20);
  CHECK(unwell_alerts <= Episodes::burst + (time - dawn.wall) / Episodes::refill);
}

TEST_CASE_FIXTURE(Alerted, "blips do not add up, unless the job is never well for long") {
  auto& job = add(Kind::polls_failing);
  const auto problems = job.problems;
  const auto alerts_with_gaps_of = [&](Duration gap) {
    std::size_t count = 0;
    for (int round = 0; round < 10; ++round) {
      job.problems = problems;
      count += look(gap).size();
      job.problems.clear();
      count += look(30s).size();
    }
    return count;
  };
  CHECK(alerts_with_gaps_of(5s) == 0);
  CHECK(alerts_with_gaps_of(2s) == 1);
}

TEST_CASE_FIXTURE(Alerted, "a problem counts from when it began, but not from before the job's start") {
  add(Kind::polls_failing).problems[0].since = time - 1h;
  add(Kind::polls_failing).problems[0].since = time - 1h;
  jobs[1].health.grace_began = time - 1s;
  CHECK(look() == Texts{"j1 unwell"});
}

TEST_CASE_FIXTURE(Alerted, "what needs an operator is told at once, and its end only once it is proven") {
  for (const Kind kind : {Kind::runs_failed, Kind::job_stopped, Kind::rule_broken}) add(kind);
  CHECK(look() == Texts{"j1 unwell", "j2 unwell", "j3 unwell"});
  jobs[0].problems.clear();
  are_unproven = true;
  CHECK(look().empty());
  CHECK(look(1h).empty());
  are_unproven = false;
  CHECK(look().empty());
  CHECK(look(5s) == Texts{"j1 recovered"});
}

TEST_CASE_FIXTURE(Alerted, "jobs that fail together share an alert of bounded length") {
  for (int count = 0; count < 2000; ++count)
    add(Kind::runs_failed).problems[0].cause += std::to_string(count);
  std::string& cause = jobs[0].problems[0].cause = "x";
  for (int count = 0; count < 1000; ++count) cause += "é";
  REQUIRE(look() == Texts{"* unwell"});
  CHECK(last[0].find("jobs")->items().size() == 2000);
  CHECK(last[0].find("problems")->items().size() == 20);
  const std::string text = last[0].find("text")->text();
  CHECK(text.starts_with("2000 jobs are unwell: j1, j2, j3, j4, j5 and 1995 more.\n- j1: xé"));
  CHECK(text.find("é...\n") != std::string::npos);
  CHECK(text.size() < 2000);
}

TEST_CASE_FIXTURE(Alerted, "jobs that fail one by one are each told of once, within the allowance") {
  std::size_t alerts = 0;
  Texts told;
  for (int second = 0; second <= 300; ++second) {
    if (second < 200) add(Kind::runs_failed);
    alerts += look(1s).size();
    for (const Json& alert : last) {
      const Json* several = alert.find("jobs");
      for (const Json& name : several != nullptr ? several->items() : Json::Array(1, *alert.find("job")))
        told.push_back(name.text());
    }
  }
  CHECK(alerts == Episodes::burst + 4);
  REQUIRE(told.size() == jobs.size());
  for (std::size_t index = 0; index < told.size(); ++index) CHECK(told[index] == jobs[index].name);
}

TEST_CASE_FIXTURE(Alerted, "a sink does not hear that it is down, and gets no more while it is far behind") {
  add(Kind::sink_unreachable, "chat");
  add(Kind::runs_retrying, "chat");
  CHECK(look().empty());
  CHECK(look(1h).empty());
  add(Kind::job_stopped);
  pending = Episodes::most_pending;
  CHECK(look().empty());
  pending = 0;
  CHECK(look() == Texts{"j3 unwell"});
}

TEST_CASE_FIXTURE(Alerted, "an episode does not outlast the job's removal") {
  const state::JobReport job = add(Kind::job_stopped);
  CHECK(look().size() == 1);
  jobs.clear();
  CHECK(look().empty());
  jobs.push_back(job);
  CHECK(look().size() == 1);
}

TEST_CASE_FIXTURE(Alerted, "a second sink with the same kind of problem is told of") {
  auto& job = add(Kind::runs_failed, "a");
  CHECK(look().size() == 1);
  job.problems.push_back({Kind::runs_failed, "b"});
  CHECK(look().size() == 1);
  CHECK(look(1h).empty());
}

TEST_CASE_FIXTURE(Alerted, "a clock that is set back does not silence the alerts") {
  add(Kind::job_stopped);
  add(Kind::polls_failing);
  CHECK(look() == Texts{"j1 unwell"});
  CHECK(look(-24h).empty());
  add(Kind::job_stopped);
  CHECK(look() == Texts{"j3 unwell"});
  CHECK(look(90s) == Texts{"j2 unwell"});
}

}  // namespace
}  // namespace rowcall::testing
