#include "sinks/sender.hpp"

#include <doctest/doctest.h>

#include <atomic>
#include <latch>
#include <set>

#include "core/error.hpp"
#include "sinks/excerpt.hpp"

using namespace rowcall;
using namespace std::chrono_literals;

namespace {

class CallingSender final : public Sender {
 public:
  explicit CallingSender(std::function<void()> call) : call_(std::move(call)) {}
  std::vector<Outcome> send(std::span<const Message> messages) override {
    call_();
    return std::vector<Outcome>(messages.size());
  }

 private:
  std::function<void()> call_;
};

}  // namespace

TEST_CASE("an exception fails the whole try, and the next one gets a new sender") {
  for (const std::size_t concurrency : {1, 4}) {
    std::atomic<int> made = 0;
    const auto channel = channel_of(concurrency, [&] {
      return std::make_unique<CallingSender>([first = ++made == 1] {
        if (first) throw Error("broken");
      });
    });
    const std::vector<Message> messages(2);
    channel->start(1, messages);
    CHECK(channel->collect(30s).at(0).outcomes.at(1).reason == "broken");
    channel->start(2, messages);
    CHECK(channel->collect(30s).at(0).outcomes.at(1).kind == Outcome::Kind::delivered);
    CHECK(made == 2);
  }
}

TEST_CASE("tries run side by side up to the concurrency") {
  std::latch all_running(3);
  const auto channel =
      channel_of(3, [&] { return std::make_unique<CallingSender>([&] { all_running.arrive_and_wait(); }); });
  const std::vector<Message> messages(1);
  channel->start(1, messages);
  channel->start(2, messages);
  CHECK(channel->collect(1ms).empty());
  channel->start(3, messages);
  std::set<std::uint64_t> tickets;
  while (tickets.size() < 3) {
    for (const auto& finished : channel->collect(30s)) tickets.insert(finished.ticket);
  }
  CHECK(tickets == std::set<std::uint64_t>{1, 2, 3});
}

TEST_CASE("an excerpt is one short line of UTF-8 without secrets") {
  CHECK(excerpt("\n a\r\n\tb\xff \xc3\xa9\x1b\xc3", Keep::start).reveal() == "a b \xc3\xa9 ");
  CHECK(excerpt("\xc3\xa9" + std::string(399, 'x'), Keep::end).reveal() == "..." + std::string(399, 'x'));
  hide("excerpt-canary");
  CHECK(excerpt(std::string(395, 'x') + "excerpt-canary", Keep::start).reveal() ==
        std::string(395, 'x') + "[reda...");
}
