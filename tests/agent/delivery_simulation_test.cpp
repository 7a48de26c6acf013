#include <doctest/doctest.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <random>

#include "agent/delivery/sink_worker.hpp"
#include "sinks/failed_entities.hpp"
#include "tests/agent/support.hpp"

// A real SinkWorker and a real store, in a world of seeded mishaps: a receiver that fails, hangs, goes away
// and comes back; a store that throws before or after any call; crashes; and an operator who retries.
namespace rowcall::testing {
namespace {

constexpr int events_per_world = 120;
constexpr Duration timeout = 5s;

struct World {
  // What the receiver knows of an event.
  struct Seen {
    std::string entity;
    std::optional<EventId> id;
    bool accepted = false;
    bool acknowledged = false;  // The present agent has been told that it was delivered.
    bool gave_up = false;       // Its run has failed for good at some time, which lets later events pass.
    std::set<int> tries;
  };
  enum class Receiver { well, flaky, hanging, away };
  enum class Failing { whole_try, singly, in_order };

  explicit World(unsigned seed) : random(seed) {}

  bool chance(int percent) { return static_cast<int>(random() % 100) < percent; }
  int below(int limit) { return static_cast<int>(random() % limit); }

  // Things happen while the agent waits.
  void pass(Duration time) {
    now = now + time;
    if (calm) return;
    if (chance(15)) receiver = static_cast<Receiver>(chance(40) ? 0 : below(4));
    if (std::ssize(events) == events_per_world || !chance(30)) return;
    state::Append step;
    for (int left = 1 + below(6); left > 0 && std::ssize(events) < events_per_world; --left) {
      const std::string entity = chance(10) ? "" : std::to_string(below(5));
      step.entries.push_back({event_of(entity, std::to_string(events.size()))});
      events.push_back({entity});
    }
    source->append(std::move(step));
    woken = true;
  }

  // A crash makes every later call fail, until the worker is thrown away.
  void maybe_fail() {
    crashed = crashed || (!calm && random() % 200 == 0);
    if (crashed || (!calm && random() % 60 == 0)) throw state::Failure("injected");
  }

  void accept(int number) {
    Seen& event = events.at(number);
    for (int other = 0; other < std::ssize(events); ++other) {
      const Seen& seen = events[other];
      if (other == number || !(blocks_all || (!event.entity.empty() && seen.entity == event.entity)))
        continue;
      const bool shared_a_try =
          std::ranges::any_of(seen.tries, [&](int each) { return event.tries.contains(each); });
      const bool overtakes = other < number && !seen.accepted && (blocks_all || !seen.gave_up);
      const bool comes_late = other > number && seen.accepted && !event.gave_up && !shared_a_try;
      if (overtakes || comes_late)
        violations.push_back(fmt::format("{} and {} are out of order", number, other));
    }
    event.accepted = true;
  }

  std::mt19937 random;
  Moment now = dawn;
  Receiver receiver = Receiver::well;
  Failing failing = static_cast<Failing>(below(3));
  bool blocks_all = false;
  bool calm = false;
  bool crashed = false;
  bool woken = true;
  int tries = 0;
  std::vector<Seen> events;
  std::vector<std::string> violations;
  state::JobStore* source = nullptr;
};

class FaultyStore : public state::SinkStore {
 public:
  FaultyStore(std::unique_ptr<SinkStore> real, World& world) : real_(std::move(real)), world_(world) {}

  state::SinkPlace place() override { return reach().place(); }
  std::list<state::Run> read_log(std::int64_t position) override { return reach().read_log(position); }
  state::DueRuns due_runs(const state::DueQuery& query) override { return reach().due_runs(query); }
  std::map<std::string, std::int64_t> first_waiting(const std::set<std::string>& groups,
                                                    const std::set<std::int64_t>& except) override {
    return reach().first_waiting(groups, except);
  }
  void acknowledge(const state::Acknowledgement& progress,
                   std::span<const state::FinishedRun> finished) override {
    reach().acknowledge(progress, finished);
    world_.maybe_fail();  // The commit has happened, but its answer is lost.
  }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    return reach().recall(keys);
  }
  void remember(const std::vector<SinkHost::Entry>& values) override { reach().remember(values); }

 private:
  SinkStore& reach() {
    world_.maybe_fail();
    return *real_;
  }

  std::unique_ptr<SinkStore> real_;
  World& world_;
};

class SimulatedChannel : public Channel {
 public:
  SimulatedChannel(World& world, const SinkSettings& settings) : world_(world), settings_(settings) {}

  void start(std::uint64_t ticket, std::span<const Message> messages) override {
    const bool hangs = world_.receiver == World::Receiver::hanging && world_.chance(50);
    const Outcome of_try = hangs ? Outcome::failed("timed out") : draw_outcome();
    // A receiver that hangs may have done its work all the same.
    const bool works_in_vain = hangs && world_.failing == World::Failing::whole_try && world_.chance(50);
    Try started{{ticket}, messages, world_.now + (hangs ? timeout : Duration(world_.below(50)))};
    FailedEntities failed;
    bool out_of_time = false;
    ++world_.tries;
    for (const Message& message : messages) {
      const int number = note_arrival(message);
      Outcome outcome = world_.failing == World::Failing::whole_try || hangs ? of_try : draw_outcome();
      if (world_.failing == World::Failing::in_order) {
        if (failed.contains(*message.event)) outcome = Outcome::failed("an earlier event failed");
        if (out_of_time) outcome = Outcome::not_attempted("no time left");
        failed.note(*message.event, outcome);
        out_of_time = out_of_time || outcome.kind == Outcome::Kind::unreachable || world_.chance(5);
      }
      if (outcome.kind == Outcome::Kind::delivered || works_in_vain) world_.accept(number);
      if (outcome.kind == Outcome::Kind::failed &&
          (outcome.for_good || message.attempt > std::ssize(settings_.retry)))
        world_.events[number].gave_up = true;
      started.finished.outcomes.push_back(outcome);
    }
    in_flight_.push_back(std::move(started));
    if (in_flight_.size() > settings_.concurrency) world_.violations.emplace_back("too many tries in flight");
  }

  std::vector<Finished> collect(Duration /*patience*/) override {
    const auto first =
        std::ranges::min_element(in_flight_, {}, [](const Try& each) { return each.end.wall; });
    world_.pass(std::max(first->end.wall - world_.now.wall, Duration(0)));
    for (std::size_t index = 0; index < first->messages.size(); ++index) {
      if (first->finished.outcomes[index].kind == Outcome::Kind::delivered)
        world_.events[std::stoi(first->messages[index].body)].acknowledged = true;
    }
    std::vector<Finished> finished{std::move(first->finished)};
    in_flight_.erase(first);
    return finished;
  }

 private:
  struct Try {
    Finished finished;
    std::span<const Message> messages;
    Moment end;
  };

  int note_arrival(const Message& message) {
    const int number = std::stoi(message.body);
    World::Seen& event = world_.events.at(number);
    if (event.id && event.id != message.event->id)
      world_.violations.push_back(message.body + " has a second id");
    if (event.acknowledged) world_.violations.push_back(message.body + " is repeated without a crash");
    for (const Try& other : in_flight_) {
      for (const Message& theirs : other.messages) {
        if (!event.entity.empty() && theirs.event->entity == event.entity)
          world_.violations.push_back(message.body + " is in flight beside " + theirs.body);
      }
    }
    event.id = message.event->id;
    event.tries.insert(world_.tries);
    return number;
  }

  Outcome draw_outcome() {
    if (world_.receiver == World::Receiver::away)
      return Outcome::unreachable("away", world_.chance(20) ? std::optional<Duration>(3s) : std::nullopt);
    if (world_.receiver != World::Receiver::flaky || world_.chance(50)) return Outcome::delivered();
    return {.kind = Outcome::Kind::failed, .reason = "refused", .for_good = world_.chance(10)};
  }

  World& world_;
  const SinkSettings& settings_;
  std::list<Try> in_flight_;
};

class SimulatedSink : public Sink {
 public:
  SimulatedSink(World& world, const SinkSettings& settings, std::size_t events_per_try)
      : world_(world), settings_(settings), events_per_try_(events_per_try) {}

  Traits traits() const override {
    return {events_per_try_, world_.failing != World::Failing::whole_try &&
                                 (world_.failing == World::Failing::singly || settings_.block_on_failure)};
  }
  void render(Scope& scope, Message& message) const override { message.body = scope.event().row; }
  std::unique_ptr<Channel> open(SinkHost& /*host*/) const override {
    return std::make_unique<SimulatedChannel>(world_, settings_);
  }
  std::string preview(const Message& message, SinkHost& /*host*/) const override { return message.body; }
  std::vector<Problem> check() const override { return {}; }

 private:
  World& world_;
  const SinkSettings& settings_;
  std::size_t events_per_try_;
};

class Simulation {
 public:
  explicit Simulation(unsigned seed) : world_(seed) {
    const std::size_t events_per_try = world_.chance(50) ? 1 : 4;
    sink_->name = "out";
    sink_->retry.assign(world_.below(4), Duration(1 + world_.below(2000)));
    sink_->concurrency = world_.chance(50) ? 1 : 3;
    sink_->block_on_failure = world_.chance(25);
    sink_->batch = world_.failing == World::Failing::whole_try ? events_per_try : 1;
    sink_->sink = std::make_shared<SimulatedSink>(world_, *sink_, events_per_try);
    world_.blocks_all = sink_->block_on_failure && sink_->concurrency == 1;

    const std::int64_t max_backlog = world_.chance(20) ? 2000 : 1'000'000;
    config_.jobs = {
        std::make_shared<JobConfig>(JobConfig{.name = "j", .sinks = {sink_}, .max_backlog = max_backlog})};
    const state::SavedJob saved = store_->take_jobs(config_, {}).at("j");
    job_.reset(new RunningJob{config_.jobs[0], saved, *store_,
                              store_->open_job(saved.id, state::Store::Role::owner)});
    job_->clock = [this] { return world_.now; };
    world_.source = job_->store.get();
    launch();
  }

  // Gives what went wrong.
  std::vector<std::string> run() {
    while (std::ssize(world_.events) < events_per_world) {
      if (world_.chance(4)) retry_failed_runs();
      if (!step()) world_.pass(100ms);
    }
    world_.calm = true;
    world_.receiver = World::Receiver::well;
    // From here on only the worker's own wishes wake it, so a forgotten wake-up shows as a loss.
    for (int steps = 0; steps < 10'000; ++steps) {
      if (step() && steps % 200 > 0) continue;
      if (store_->report_jobs(config_).at(0).failed > 0) {
        retry_failed_runs();
      } else if (!step()) {
        break;
      }
    }
    for (std::size_t number = 0; number < world_.events.size(); ++number) {
      if (!world_.events[number].accepted) world_.violations.push_back(fmt::format("{} is lost", number));
    }
    const state::JobReport report = store_->report_jobs(config_).at(0);
    if (report.pending != 0 || report.backlog_bytes != 0) world_.violations.emplace_back("a backlog remains");
    return world_.violations;
  }

  int crashes() const { return crashes_; }

 private:
  void launch() {
    worker_.emplace(
        job_, *sink_,
        std::make_unique<FaultyStore>(job_->store->open_sink(job_->saved.sinks.at("out").id), world_));
    world_.woken = true;
  }

  // Runs the worker at its next wake-up. False if it has none.
  bool step() {
    if (!world_.woken) {
      if (!wake_.after && !wake_.at) return false;
      const Duration by_stopwatch =
          wake_.after ? std::chrono::ceil<Duration>(*wake_.after - world_.now.steady) : Duration::max();
      const Duration left = std::min(by_stopwatch, wake_.at ? *wake_.at - world_.now.wall : Duration::max());
      world_.pass(std::clamp<Duration>(left, 0s, world_.calm ? 1h : 1000ms));
    }
    world_.woken = false;
    wake_ = worker_->run();
    if (std::exchange(world_.crashed, false)) {
      ++crashes_;
      for (World::Seen& event : world_.events) event.acknowledged = false;
      launch();
    }
    return true;
  }

  // The service stops the worker once it has seen the command, and starts another.
  void retry_failed_runs() {
    store_->retry_runs({"j"});
    const bool was_calm = std::exchange(world_.calm, true);
    worker_->stop();
    worker_->run();
    world_.calm = was_calm;
    launch();
  }

  World world_;
  std::shared_ptr<SinkConfig> sink_ = std::make_shared<SinkConfig>();
  Config config_;
  std::unique_ptr<state::Store> store_ = state::Store::temporary();
  std::shared_ptr<RunningJob> job_;
  std::optional<SinkWorker> worker_;
  Wake wake_;
  int crashes_ = 0;
};

// The workers log every mishap, which would bury the tests' own output.
class SilentLog {
 public:
  SilentLog() { ::dup2(Descriptor(::open("/dev/null", O_WRONLY)).get(), STDERR_FILENO); }
  SilentLog(const SilentLog&) = delete;
  ~SilentLog() { ::dup2(saved_.get(), STDERR_FILENO); }

 private:
  Descriptor saved_{::dup(STDERR_FILENO)};
};

TEST_CASE("under any mishap nothing is lost, an entity's order holds, and a repeat keeps its id") {
  const SilentLog silence;
  int crashes = 0;
  for (unsigned seed = 1; seed <= 300; ++seed) {
    Simulation simulation(seed);
    const std::vector<std::string> violations = simulation.run();
    crashes += simulation.crashes();
    REQUIRE_MESSAGE(violations.empty(), "seed ", seed, ": ", violations.empty() ? "" : violations.front());
  }
  CHECK(crashes > 300);
}

}  // namespace
}  // namespace rowcall::testing
