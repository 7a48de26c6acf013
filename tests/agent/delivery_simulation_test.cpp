#include <doctest/doctest.h>
#include <fcntl.h>
#include <fmt/core.h>

#include <random>

#include "agent/delivery/sink_worker.hpp"
#include "sinks/failed_entities.hpp"
#include "sinks/sender.hpp"
#include "tests/agent/support.hpp"

// A real SinkWorker and a real store, in a world of seeded mishaps: a receiver that fails, hangs, goes away
// and comes back; a store that throws before or after any call; crashes; and an operator who retries.
// Some events are always rejected, always spoil their batch, or always draw an outage's answer. Some worlds
// have a rate, a wait for batches, or a second step, whose worker runs in between the first one's calls.
namespace rowcall::testing {
namespace {

constexpr int events_per_world = 120;
constexpr Duration timeout = 5s;

struct World {
  enum class Flaw { none, draws_outage, is_rejected, spoils_batch };
  // What the receivers know of an event.
  struct Seen {
    std::string entity;
    Flaw flaw = Flaw::none;
    std::optional<EventId> id;
    bool accepted = false;
    bool acknowledged = false;  // The present agent has been told that it was delivered.
    bool gave_up = false;       // Its run has failed for good at some time, which lets later events pass.
    std::set<int> tries;
    bool has_second_step = false;
  };
  enum class Receiver { well, flaky, hanging, away, overloaded };
  enum class Failing { whole_try, singly, in_order };

  explicit World(unsigned seed) : random(seed) {}

  bool chance(int percent) { return static_cast<int>(random() % 100) < percent; }
  int below(int limit) { return static_cast<int>(random() % limit); }

  // Things happen while the agent waits.
  void pass(Duration time) {
    now = now + time;
    if (calm) return;
    if (chance(15)) receiver = static_cast<Receiver>(chance(40) ? 0 : below(5));
    if (std::ssize(events) == events_per_world || !chance(30)) return;
    for (int left = 1 + below(6); left > 0 && std::ssize(events) < events_per_world; --left)
      add(chance(10) ? "" : std::to_string(below(5)),
          chance(flawed_percent) ? static_cast<Flaw>(1 + below(3)) : Flaw::none);
  }

  void add(const std::string& entity, Flaw flaw) {
    state::Append step;
    step.entries.push_back({event_of(entity, std::to_string(events.size()))});
    events.push_back({entity, flaw});
    source->append(std::move(step));
    woken = {true, true};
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

  void accept_second_step(int number, const std::string& answer) {
    Seen& event = events.at(number);
    if (!event.accepted || answer != fmt::format("answer to {}", number))
      violations.push_back(fmt::format("the second step of {} has no answer of its own", number));
    for (int other = 0; other < number && !event.entity.empty(); ++other) {
      const Seen& seen = events[other];
      if (seen.entity == event.entity && !seen.has_second_step && !seen.gave_up)
        violations.push_back(fmt::format("the second steps of {} and {} are out of order", number, other));
    }
    event.has_second_step = true;
  }

  // The first event that is neither flawed nor behind one that is, and yet still waits.
  std::optional<int> first_held_up() const {
    std::set<std::string> blocked;
    for (int number = 0; number < std::ssize(events); ++number) {
      const Seen& event = events[number];
      const bool is_retried = event.flaw == Flaw::draws_outage || event.flaw == Flaw::spoils_batch;
      if (is_retried && !event.entity.empty()) blocked.insert(event.entity);
      if (event.flaw == Flaw::none && !event.accepted && !event.gave_up && !blocked.contains(event.entity))
        return number;
    }
    return std::nullopt;
  }

  std::mt19937 random;
  Moment now = dawn;
  Receiver receiver = Receiver::well;
  Failing failing = static_cast<Failing>(below(3));
  bool blocks_all = false;
  bool calm = false;
  bool crashed = false;
  int flawed_percent = chance(50) ? 0 : chance(70) ? 4 : 40;
  int asks_for_pause_percent = 20;
  Duration least_gap{0};  // The receiver refuses what comes sooner after the last try that it took.
  Time last_taken;
  int spent_tries = 0;
  std::array<bool, 2> woken{true, true};     // For each step's worker.
  std::function<void(int step)> interleave;  // May run that step's worker.
  std::optional<Stopwatch::time_point> last_start;
  int tries = 0;
  std::vector<Seen> events;
  std::vector<std::string> violations;
  state::JobStore* source = nullptr;
};

class FaultyStore : public state::SinkStore {
 public:
  FaultyStore(std::unique_ptr<SinkStore> real, World& world, int step)
      : real_(std::move(real)), world_(world), step_(step) {}

  state::SinkPlace place() override { return reach().place(); }
  std::list<state::Run> read_log(std::int64_t position) override { return reach().read_log(position); }
  std::vector<state::FirstStep> first_steps(const std::vector<std::int64_t>& positions) override {
    return reach().first_steps(positions);
  }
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
  state::LogPositions overtaken_by(const std::vector<std::string>& jobs,
                                   const std::list<state::Run>& runs) override {
    return reach().overtaken_by(jobs, runs);
  }
  state::DueRefills due_refills(Time time, std::size_t rows) override {
    return reach().due_refills(time, rows);
  }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    return reach().recall(keys);
  }
  void remember(const std::vector<SinkHost::Entry>& values) override { reach().remember(values); }

 private:
  SinkStore& reach() {
    if (step_ == 1 && world_.chance(10)) world_.interleave(0);
    world_.maybe_fail();
    return *real_;
  }

  std::unique_ptr<SinkStore> real_;
  World& world_;
  int step_;
};

class SimulatedChannel : public Channel {
 public:
  SimulatedChannel(World& world, const SinkSettings& settings) : world_(world), settings_(settings) {}

  void start(std::uint64_t ticket, std::span<const Message> messages) override {
    const bool hangs = world_.receiver == World::Receiver::hanging && world_.chance(50);
    const Outcome of_try = hangs ? Outcome::failed("timed out") : draw_outcome(messages);
    // A receiver that hangs may have done its work all the same.
    const bool works_in_vain = hangs && world_.failing == World::Failing::whole_try && world_.chance(50);
    Try started{{ticket}, messages, world_.now + (hangs ? timeout : Duration(world_.below(50)))};
    FailedEntities failed;
    bool out_of_time = false;
    ++world_.tries;
    note_start(messages);
    for (const Message& message : messages) {
      const int number = note_arrival(message);
      Outcome outcome =
          world_.failing == World::Failing::whole_try || hangs ? of_try : draw_outcome({&message, 1});
      if (world_.failing == World::Failing::in_order) {
        if (failed.contains(*message.event)) outcome = Outcome::failed("an earlier event failed");
        if (out_of_time) outcome = Outcome::not_attempted("no time left");
        failed.note(*message.event, outcome);
        out_of_time = out_of_time || outcome.pauses_sink() || world_.chance(5);
      }
      if (outcome.kind == Outcome::Kind::delivered || works_in_vain) world_.accept(number);
      if (may_spend_a_try(outcome, world_.events[number].flaw) &&
          (outcome.has_failed_for_good() || message.attempt > std::ssize(settings_.retry)))
        world_.events[number].gave_up = true;
      if (message.wants_answer) outcome.answer = "answer to " + message.body;
      started.finished.outcomes.push_back(outcome);
    }
    in_flight_.push_back(std::move(started));
    if (in_flight_.size() > settings_.concurrency) world_.violations.emplace_back("too many tries in flight");
  }

  std::vector<Finished> collect(Duration /*patience*/) override {
    if (world_.chance(30)) world_.interleave(1);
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

  // A good event is never charged for a bad one in its batch.
  bool may_spend_a_try(const Outcome& outcome, World::Flaw flaw) const {
    if (outcome.kind == Outcome::Kind::rejected) return flaw == World::Flaw::is_rejected;
    if (outcome.kind == Outcome::Kind::failed_together) return flaw == World::Flaw::spoils_batch;
    if (outcome.kind != Outcome::Kind::suspected_outage) return outcome.has_failed();
    return flaw == World::Flaw::draws_outage || world_.receiver == World::Receiver::overloaded;
  }

  void note_start(std::span<const Message> messages) {
    const auto last = std::exchange(world_.last_start, world_.now.steady);
    if (!settings_.gap) return;
    if ((last && world_.now.steady - *last < *settings_.gap) || messages.size() > settings_.batch)
      world_.violations.emplace_back("the rate is exceeded");
  }

  int note_arrival(const Message& message) {
    const int number = std::stoi(message.body);
    World::Seen& event = world_.events.at(number);
    if (event.id && event.id != message.event->id)
      world_.violations.push_back(message.body + " has a second id");
    if (event.acknowledged) world_.violations.push_back(message.body + " is repeated without a crash");
    if (event.has_second_step)
      world_.violations.push_back(message.body + " is repeated after its second step");
    for (const Try& other : in_flight_) {
      for (const Message& theirs : other.messages) {
        if (!event.entity.empty() && theirs.event->entity == event.entity)
          world_.violations.push_back(message.body + " is in flight beside " + theirs.body);
      }
    }
    event.id = message.event->id;
    world_.spent_tries += message.attempt - 1;
    event.tries.insert(world_.tries);
    return number;
  }

  Outcome draw_outcome(std::span<const Message> messages) {
    const auto holds = [&](World::Flaw flaw) {
      return std::ranges::any_of(
          messages, [&](const Message& each) { return world_.events.at(std::stoi(each.body)).flaw == flaw; });
    };
    Outcome away = Outcome::unreachable(
        "away", world_.chance(world_.asks_for_pause_percent) ? std::optional<Duration>(3s) : std::nullopt);
    if (world_.receiver == World::Receiver::away) return away;
    away.kind = Outcome::Kind::suspected_outage;
    if (world_.receiver == World::Receiver::overloaded || holds(World::Flaw::draws_outage)) return away;
    if (world_.now.wall < world_.last_taken + world_.least_gap) return away;
    world_.last_taken = world_.now.wall;
    if (holds(World::Flaw::is_rejected)) return Outcome::rejected("rejected");
    // Only a sink whose try has one outcome says that.
    if (holds(World::Flaw::spoils_batch))
      return world_.failing == World::Failing::whole_try ? Outcome::failed_together("spoilt")
                                                         : Outcome::failed("spoilt");
    if (world_.receiver != World::Receiver::flaky || world_.chance(50)) return Outcome::delivered();
    return world_.chance(10) ? Outcome::failed_for_good("refused") : Outcome::failed("refused");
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

// Its receiver fails now and then, but never as often as the run may be tried.
class SecondStep : public Sink {
 public:
  explicit SecondStep(World& world) : world_(world) {}

  Traits traits() const override { return {3}; }
  void render(Scope& scope, Message& message) const override {
    message.body = scope.event().row;
    message.fields = {scope.json(Scope::Part::answer).text()};
  }
  std::unique_ptr<Channel> open(SinkHost& /*host*/) const override {
    return channel_of(1, [this] { return std::make_unique<Receiver>(world_); });
  }
  std::string preview(const Message& message, SinkHost& /*host*/) const override { return message.body; }
  std::vector<Problem> check() const override { return {}; }

 private:
  struct Receiver : Sender {
    explicit Receiver(World& its_world) : world(its_world) {}
    std::vector<Outcome> send(std::span<const Message> messages) override {
      if (std::ranges::max(messages, {}, &Message::attempt).attempt == 1 && world.chance(20))
        return std::vector(messages.size(), Outcome::failed("refused"));
      for (const Message& message : messages)
        world.accept_second_step(std::stoi(message.body), *message.fields[0]);
      return std::vector(messages.size(), Outcome::delivered());
    }
    World& world;
  };

  World& world_;
};

class Simulation {
 public:
  explicit Simulation(unsigned seed) : world_(seed) {
    const std::size_t events_per_try = world_.chance(50) ? 1 : 4;
    auto sink = std::make_shared<SinkConfig>(SinkConfig{{"out"}});
    sink->retry.assign(world_.below(4), Duration(1 + world_.below(2000)));
    sink->concurrency = world_.chance(50) ? 1 : 3;
    sink->block_on_failure = world_.chance(25);
    sink->batch = world_.failing == World::Failing::whole_try ? events_per_try : 1;
    if (world_.chance(20)) sink->gap = 30ms;
    if (sink->batch > 1 && world_.chance(50)) sink->batch_wait = 20s;
    sink->sink = std::make_shared<SimulatedSink>(world_, *sink, events_per_try);
    world_.blocks_all = sink->block_on_failure && sink->concurrency == 1;
    may_hold_up_ = sink->block_on_failure;

    auto job = std::make_shared<JobConfig>(JobConfig{.name = "j", .sinks = {sink}});
    if (world_.chance(20)) job->max_backlog = 2000, may_hold_up_ = true;
    if (world_.chance(40)) {
      job->sinks.push_back(std::make_shared<SinkConfig>(
          SinkConfig{{.name = "next", .retry = {500ms}, .after = "out", .reads_answer = true},
                     std::make_shared<SecondStep>(world_)}));
    }
    config_.jobs = {job};
    const state::SavedJob saved = store_->ownership().take_jobs(config_, {}).at("j");
    job_.reset(new RunningJob{job, saved, *store_, store_->open_job(saved.id, state::Store::Role::owner)});
    job_->clock = [this] { return world_.now; };
    world_.source = job_->store.get();
    world_.interleave = [this](int step) { run_if_due(step); };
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
    // From here on only the workers' own wishes wake them, so a forgotten wake-up shows as a loss.
    if (!may_hold_up_) run_until_none_is_held_up();
    if (const auto number = world_.first_held_up(); number && !may_hold_up_)
      world_.violations.push_back(fmt::format("{} is held up by a bad event", *number));

    for (World::Seen& event : world_.events) event.flaw = World::Flaw::none;
    for (int steps = 1; steps < 10'000; ++steps) {
      // A worker that waits for room keeps waking up.
      if (step() && steps % 50 > 0) continue;
      if (store_->reports().jobs(config_).at(0).failed > 0) {
        retry_failed_runs();
      } else if (!step()) {
        break;
      }
    }
    for (std::size_t number = 0; number < world_.events.size(); ++number) {
      const World::Seen& event = world_.events[number];
      if (!event.accepted || (steps() == 2 && !event.has_second_step))
        world_.violations.push_back(fmt::format("{} is lost", number));
    }
    const state::JobReport report = store_->reports().jobs(config_).at(0);
    if (report.pending != 0 || report.backlog_bytes != 0) world_.violations.emplace_back("a backlog remains");
    return world_.violations;
  }

  // A receiver that is well has refused a few bad events for minutes. Gives how long good ones then wait.
  Duration delay_behind_bad_events() {
    if (may_hold_up_) return 0s;
    world_.calm = true;
    world_.asks_for_pause_percent = 0;
    const World::Flaw flaw = world_.chance(70) ? World::Flaw::draws_outage : World::Flaw::spoils_batch;
    for (int left = 1 + world_.below(3); left > 0; --left) world_.add(fmt::format("bad {}", left), flaw);
    Duration longest = 0s;
    for (int round = 0; round < 3; ++round) {
      run_for(Duration(25'000 + world_.below(round == 0 ? 200'000 : 5'000)));
      const Time arrival = world_.now.wall;
      for (int left = 1 + world_.below(30); left > 0; --left)
        world_.add(std::to_string(left), World::Flaw::none);
      run_until_none_is_held_up();
      REQUIRE(!world_.first_held_up());
      longest = std::max(longest, world_.now.wall - arrival);
    }
    return longest - job_->config->sinks[0]->batch_wait.value_or(0s);
  }

  // Events come while the receiver refuses all for an hour, and then it may limit its rate.
  void check_bad_hour() {
    world_.calm = true;
    world_.asks_for_pause_percent = 0;
    world_.receiver = World::Receiver::overloaded;
    for (int minute = 0; minute < 60; ++minute) {
      world_.add(std::to_string(world_.below(40)), World::Flaw::none);
      run_for(1min);
    }
    CHECK(world_.tries < 6 * 70);
    world_.receiver = World::Receiver::well;
    if (world_.failing == World::Failing::whole_try) world_.least_gap = Duration(world_.below(3000));
    run_until_none_is_held_up();
    CHECK(!world_.first_held_up());
    CHECK(world_.spent_tries == 0);
    CHECK(store_->reports().jobs(config_).at(0).failed == 0);
  }

  int crashes() const { return crashes_; }

 private:
  struct Worker {
    std::optional<SinkWorker> work;
    Wake wake;
    bool is_running = false;
  };

  int steps() const { return static_cast<int>(job_->config->sinks.size()); }

  void launch() {
    const state::SavedJob saved = *store_->find_job("j");
    for (int index = 0; index < steps(); ++index) {
      const SinkConfig& sink = *job_->config->sinks[index];
      const state::SavedJob::Part& part = saved.sinks.at(sink.name);
      SinkPeers peers;
      if (sink.gap) peers.pacer = std::make_shared<Pacer>(*sink.gap, part.last_sent, world_.now);
      if (index == 0) peers.wake_steps = [this] { world_.woken[1] = true; };
      workers_[index].work.emplace(
          job_, sink, std::make_unique<FaultyStore>(job_->store->open_sink(part.id), world_, index),
          std::move(peers));
    }
    world_.woken = {true, true};
  }

  Duration time_until_wake(int index) const {
    if (index >= steps()) return Duration::max();
    if (world_.woken[index]) return 0s;
    const Wake& wake = workers_[index].wake;
    return std::min(
        wake.after ? std::chrono::ceil<Duration>(*wake.after - world_.now.steady) : Duration::max(),
        wake.at ? *wake.at - world_.now.wall : Duration::max());
  }

  void run_if_due(int index) {
    Worker& worker = workers_[index];
    if (worker.is_running || time_until_wake(index) > 0s) return;
    world_.woken[index] = false;
    worker.is_running = true;
    worker.wake = worker.work->run();
    worker.is_running = false;
  }

  // Runs the workers at the next wake-up. False if they have none.
  bool step() {
    const Duration left = std::min(time_until_wake(0), time_until_wake(1));
    if (left == Duration::max()) return false;
    if (left > 0s) world_.pass(std::min<Duration>(left, world_.calm ? 1h : 1000ms));
    for (const int index : {1, 0}) run_if_due(index);
    if (std::exchange(world_.crashed, false)) {
      ++crashes_;
      for (World::Seen& event : world_.events) event.acknowledged = false;
      launch();
    }
    return true;
  }

  void run_until_none_is_held_up() {
    for (int steps = 0; steps < 3000 && world_.first_held_up() && step();) ++steps;
  }

  void run_for(Duration length) {
    const Time end = world_.now.wall + length;
    while (std::min(time_until_wake(0), time_until_wake(1)) < end - world_.now.wall) step();
    world_.pass(std::max(end - world_.now.wall, Duration(0)));
  }

  // The service stops the workers once it has seen the command, and starts others.
  void retry_failed_runs() {
    store_->commands().retry_runs({"j"});
    const bool was_calm = std::exchange(world_.calm, true);
    for (int index = 0; index < steps(); ++index) workers_[index].work->stop();
    world_.woken = {true, true};
    for (const int index : {0, 1}) run_if_due(index);
    world_.calm = was_calm;
    launch();
  }

  World world_;
  Config config_;
  StatePlace place_;
  // A temporary store does not sync.
  std::unique_ptr<state::Store> store_ = state_is_in_postgres() ? place_.open() : state::Store::temporary();
  std::shared_ptr<RunningJob> job_;
  std::array<Worker, 2> workers_;
  bool may_hold_up_ = false;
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
  const int seeds = state_is_in_postgres() ? 20 : 300;
  for (int seed = 1; seed <= seeds; ++seed) {
    INFO("seed ", seed);
    Simulation simulation(seed);
    const std::vector<std::string> violations = simulation.run();
    crashes += simulation.crashes();
    REQUIRE_MESSAGE(violations.empty(), (violations.empty() ? "" : violations.front()));
  }
  CHECK(crashes > seeds);
}

TEST_CASE("a bad hour, and a limit on the rate after it, cost no event a try") {
  const SilentLog silence;
  for (int seed = 1; seed <= (state_is_in_postgres() ? 2 : 100); ++seed) {
    INFO("seed ", seed);
    Simulation(seed).check_bad_hour();
  }
}

TEST_CASE("good events do not wait behind bad ones, however long those have been refused") {
  const SilentLog silence;
  for (int seed = 1; seed <= (state_is_in_postgres() ? 5 : 100); ++seed) {
    INFO("seed ", seed);
    CHECK(Simulation(seed).delay_behind_bad_events().count() < 6000);
  }
}

}  // namespace
}  // namespace rowcall::testing
