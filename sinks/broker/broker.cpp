#include "sinks/broker/broker.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/error.hpp"
#include "sinks/broker/publisher.hpp"

namespace rowcall {
namespace {

constexpr std::size_t events_per_try = 1000;
constexpr Duration longest_check = std::chrono::seconds(10);

class BrokerSink final : public Sink {
 public:
  BrokerSink(SinkSettings settings, std::shared_ptr<const Broker> broker)
      : settings_(std::move(settings)), broker_(std::move(broker)) {}

  Traits traits() const override {
    return {.events_per_try = events_per_try, .fails_singly = true, .keeps_latest = broker_->keeps_latest()};
  }

  void render(Scope& scope, Message& message) const override {
    broker_->route(scope, message);
    if (broker_->has_body(message)) message.render_body(settings_.body, scope);
  }

  std::unique_ptr<Channel> open(SinkHost& host) const override {
    const auto make = [broker = broker_, timeout = settings_.timeout] {
      return std::make_unique<Publisher>(broker, timeout);
    };
    return channel_of(settings_.concurrency, broker_->around(make, host));
  }

  std::string preview(const Message& message, SinkHost& /*host*/) const override {
    const std::string address = broker_->address().empty() ? std::string(secret_mask) : broker_->address();
    return fmt::format("publish to {}\n{}\n{}", address, broker_->describe(message), message.body);
  }

  std::vector<Problem> check() const override {
    try {
      const Deadline deadline(std::min(settings_.timeout, longest_check));
      const auto found = connect_to(broker_, deadline)->inspect(deadline);
      if (!found) return {};
      Problem problem = problem_of(settings_, Error(found->message, found->hint));
      problem.severity = found->severity;
      return {problem};
    } catch (const Error& error) {
      return {problem_of(settings_, error)};
    }
  }

 private:
  SinkSettings settings_;
  std::shared_ptr<const Broker> broker_;
};

}  // namespace

std::unique_ptr<Sink> broker_sink(const SinkSettings& settings, std::shared_ptr<const Broker> broker) {
  return std::make_unique<BrokerSink>(settings, std::move(broker));
}

}  // namespace rowcall
