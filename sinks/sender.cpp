#include "sinks/sender.hpp"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "sinks/shortage.hpp"

namespace rowcall {
namespace {

struct Try {
  std::uint64_t ticket = 0;
  std::span<const Message> messages;
};

void name_any_shortage(std::vector<Outcome>& outcomes) {
  const auto had_no_contact = [](const Outcome& outcome) {
    return outcome.kind == Outcome::Kind::unreachable;
  };
  if (std::ranges::none_of(outcomes, had_no_contact)) return;
  if (const auto shortage = find_shortage())
    std::ranges::replace_if(outcomes, had_no_contact, Outcome::unreachable(*shortage));
}

Channel::Finished make_try(const Try& next, std::unique_ptr<Sender>& sender, const MakeSender& make) {
  try {
    if (!sender) sender = make();
    std::vector<Outcome> outcomes = sender->send(next.messages);
    name_any_shortage(outcomes);
    return {next.ticket, std::move(outcomes)};
  } catch (const std::exception& failure) {
    sender.reset();  // Its connection may be halfway through a request.
    return {next.ticket, std::vector(next.messages.size(), outcome_of_exception(failure))};
  }
}

class DirectChannel final : public Channel {
 public:
  explicit DirectChannel(MakeSender make) : make_(std::move(make)) {}

  void start(std::uint64_t ticket, std::span<const Message> messages) override {
    waiting_.push_back({ticket, messages});
  }

  std::vector<Finished> collect(Duration /*patience*/) override {
    std::vector<Finished> finished;
    for (const Try& next : std::exchange(waiting_, {})) finished.push_back(make_try(next, sender_, make_));
    return finished;
  }

 private:
  MakeSender make_;
  std::unique_ptr<Sender> sender_;
  std::vector<Try> waiting_;
};

// Each try is in exactly one place: waiting, running on a thread, or finished. A thread is added only when
// all are busy, and each has a sender of its own.
class ThreadedChannel final : public Channel {
 public:
  ThreadedChannel(std::size_t concurrency, MakeSender make)
      : concurrency_(concurrency), make_(std::move(make)) {}

  ~ThreadedChannel() override {
    {
      const std::lock_guard lock(mutex_);
      closing_ = true;
    }
    work_arrived_.notify_all();
    for (auto& thread : threads_) thread.join();
  }

  void start(std::uint64_t ticket, std::span<const Message> messages) override {
    const std::lock_guard lock(mutex_);
    try {
      if (waiting_.size() + running_ >= threads_.size() && threads_.size() < concurrency_) {
        threads_.emplace_back([this] { work(); });
      }
    } catch (const std::system_error& failure) {
      if (threads_.empty()) {
        const auto outcome =
            Outcome::unreachable(shortage_named_by(failure.code().value()).value_or(failure.what()));
        finished_.push_back({ticket, std::vector(messages.size(), outcome)});
        return;
      }
    }
    waiting_.push_back({ticket, messages});
    work_arrived_.notify_one();
  }

  std::vector<Finished> collect(Duration patience) override {
    std::unique_lock lock(mutex_);
    try_ended_.wait_for(lock, patience, [this] { return !finished_.empty(); });
    return std::exchange(finished_, {});
  }

 private:
  void work() {
    std::unique_ptr<Sender> sender;
    std::unique_lock lock(mutex_);
    while (true) {
      work_arrived_.wait(lock, [this] { return closing_ || !waiting_.empty(); });
      if (waiting_.empty()) return;
      const Try next = waiting_.front();
      waiting_.pop_front();
      ++running_;
      lock.unlock();
      Finished result = make_try(next, sender, make_);
      lock.lock();
      --running_;
      finished_.push_back(std::move(result));
      try_ended_.notify_one();
    }
  }

  const std::size_t concurrency_;
  const MakeSender make_;
  std::vector<std::thread> threads_;

  std::mutex mutex_;
  std::condition_variable work_arrived_;
  std::condition_variable try_ended_;
  std::deque<Try> waiting_;
  std::size_t running_ = 0;
  std::vector<Finished> finished_;
  bool closing_ = false;
};

}  // namespace

std::unique_ptr<Channel> channel_of(std::size_t concurrency, MakeSender make) {
  if (concurrency <= 1) return std::make_unique<DirectChannel>(std::move(make));
  return std::make_unique<ThreadedChannel>(concurrency, std::move(make));
}

}  // namespace rowcall
