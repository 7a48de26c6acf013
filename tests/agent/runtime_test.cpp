#include <doctest/doctest.h>

#include <future>
#include <latch>
#include <random>
#include <thread>

#include "agent/runtime/strand.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

class Calling : public Work {
 public:
  explicit Calling(std::function<Wake(Calling&)> call) : call_(std::move(call)) {}

  Wake run() override { return stopping() ? Wake() : call_(*this); }
  bool went_well() override { return true; }
  using Work::gives_way;

 private:
  std::function<Wake(Calling&)> call_;
};

bool happens(std::promise<void>& event) {
  return event.get_future().wait_for(30s) == std::future_status::ready;
}

// What the work uses must be made before this, which waits for it.
struct Runtime {
  explicit Runtime(WorkerPool::Limits limits) : pool(scheduler.add_pool(limits)) {}
  Runtime(const Runtime&) = delete;
  ~Runtime() {
    for (const auto& strand : strands) strand->stop();
  }

  void start(Lanes lanes, std::function<Wake(Calling&)> call) {
    strands.push_back(std::make_shared<Strand>(scheduler));
    strands.back()->assign(std::make_shared<Calling>(std::move(call)), lanes);
    strands.back()->wake();
  }

  Alarm alarm;
  Scheduler scheduler{alarm, false};
  WorkerPool& pool;
  std::vector<std::shared_ptr<Strand>> strands;
};

TEST_CASE("work is woken at its time by either clock, and not before") {
  constexpr int count = 200;
  std::atomic<int> early = 0;
  std::atomic<int> woken = 0;
  std::promise<void> all_woken;
  Runtime runtime({.few = 4, .most = 16, .patience = 250ms, .most_with_receivers = 16});
  std::mt19937 random(26);
  for (int number = 0; number < count; ++number) {
    const Moment due = Moment::now() + Duration(random() % 100);
    const Wake wake = number % 2 == 0 ? Wake{due.steady, due.wall + 1h} : Wake{.at = due.wall};
    runtime.start(Lanes::of_polls(runtime.pool), [&, wake, is_first = true](Calling&) mutable {
      if (std::exchange(is_first, false)) return wake;
      if (!wake.has_come(Moment::now())) ++early;
      if (++woken == count) all_woken.set_value();
      return Wake();
    });
  }
  CHECK(happens(all_woken));
  CHECK(early == 0);
}

TEST_CASE("spent work is dropped, and made anew for each wake until its strand is stopped") {
  struct Spent : Calling {
    using Calling::Calling;
    bool is_spent() override { return true; }
  };
  std::atomic<int> made = 0;
  std::atomic<int> runs = 0;
  Runtime runtime({.few = 4, .most = 16, .patience = 250ms, .most_with_receivers = 16});
  const auto strand = runtime.strands.emplace_back(std::make_shared<Strand>(runtime.scheduler));
  const auto make = [&] {
    ++made;
    // The fourth asks for another run, and so must stay.
    return std::make_shared<Spent>([&](Calling&) { return ++runs == 4 ? Wake::in(1h) : Wake(); });
  };
  const auto wake = [&] {
    strand->wake();
    while (!strand->is_idle()) std::this_thread::yield();
  };
  strand->assign_on_demand(make, Lanes::of_polls(runtime.pool));
  for (int number = 1; number <= 5; ++number) {
    wake();
    CHECK(runs == number);
    CHECK(made == std::min(number, 4));
  }
  CHECK(strand->work() != nullptr);
  strand->stop();
  wake();
  CHECK(runs == 5);
}

TEST_CASE("no number of jobs that wait for their receivers keeps another sink from its turn") {
  int sinks = 1;
  SUBCASE("of one sink") {}
  SUBCASE("each with its own") {
    sinks = 400;
  }
  std::latch answer(1);
  std::promise<void> delivered;
  Runtime runtime({.few = 4, .most = 16, .patience = 5ms, .most_with_receivers = 1000});
  for (int job = 0; job < 400; ++job) {
    runtime.start(Lanes::of_sink(runtime.pool, std::to_string(job % sinks)), [&](Calling&) {
      WorkerPool::note_wait_for_receiver();
      answer.wait();
      return Wake();
    });
  }
  runtime.start(Lanes::of_sink(runtime.pool, "healthy"), [&](Calling&) {
    delivered.set_value();
    return Wake();
  });
  CHECK(happens(delivered));
  answer.count_down();
}

TEST_CASE("polls without end leave threads for a short one, and take turns among themselves") {
  constexpr int endless = 24;
  std::atomic<int> started = 0;
  std::promise<void> all_started;
  std::promise<void> polled_often;
  Runtime runtime({.few = 4, .most = 16, .patience = 20ms, .most_with_receivers = 16});
  for (int job = 0; job < endless; ++job) {
    runtime.start(Lanes::of_polls(runtime.pool), [&, is_first = true](Calling& work) mutable {
      if (std::exchange(is_first, false) && ++started == endless) all_started.set_value();
      while (!work.stopping() && !work.gives_way()) std::this_thread::sleep_for(2ms);
      return Wake();
    });
  }
  runtime.start(Lanes::of_polls(runtime.pool), [&, polls = 0](Calling&) mutable {
    if (++polls == 100) polled_often.set_value();
    return Wake::in(1ms);
  });
  CHECK(happens(all_started));
  CHECK(happens(polled_often));
}

TEST_CASE("a poll moves to a slower lane each time that it gives way, and back once it is short") {
  using enum Lanes::Pace;
  CHECK(Lanes::after(prompt, {.took = 60ms, .gave_way = true}) == busy);
  CHECK(Lanes::after(busy, {.took = 600ms, .gave_way = true}) == behind);
  CHECK(Lanes::after(starting, {.took = 30ms, .gave_way = true}) == behind);
  CHECK(Lanes::after(prompt, {.took = 5s}) == busy);
  CHECK(Lanes::after(prompt, {.took = 1ms, .is_behind = true}) == behind);
  CHECK(Lanes::after(behind, {.took = 1ms}) == prompt);
}

}  // namespace
}  // namespace rowcall
