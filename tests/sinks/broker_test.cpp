#include <doctest/doctest.h>

#include <algorithm>

#include "core/error.hpp"
#include "sinks/broker/broker_url.hpp"
#include "sinks/broker/publisher.hpp"

namespace rowcall {
namespace {

constexpr UrlScheme scheme{"amqp", "amqps", 5672, 5671};

// A message's body tells the broker what to do with it.
struct ScriptedBroker final : Broker {
  struct Connection final : BrokerConnection {
    explicit Connection(const ScriptedBroker& owner) : broker(owner) {}

    void publish(Window window, Deadline /*deadline*/) override {
      broker.widths.push_back(window.size());
      const auto holds = [&](std::string_view body) {
        return std::ranges::any_of(
            window, [&](const Publication* publication) { return publication->message->body == body; });
      };
      if (holds("refuse") && window.size() > 1) return;
      for (Publication* publication : window) {
        const std::string& body = publication->message->body;
        broker.up = body != "die";
        if (body == "hang up" || body == "die") throw Error("closed");
        publication->outcome = body == "refuse" ? Outcome::failed("refused") : Outcome::delivered();
        if (body.starts_with("busy")) publication->outcome = Outcome::unreachable("busy");
        if (body.starts_with("full")) publication->outcome = Outcome::suspected_outage("full");
      }
    }
    void ping(Deadline /*deadline*/) override {}
    std::optional<Problem> inspect(Deadline /*deadline*/) override { return std::nullopt; }

    const ScriptedBroker& broker;
  };

  std::string address() const override { return "broker"; }
  void route(Scope& /*scope*/, Message& /*message*/) const override {}
  std::string describe(const Message& /*message*/) const override { return {}; }
  std::unique_ptr<BrokerConnection> connect(Deadline /*deadline*/) const override {
    if (!up) throw Error("down");
    return std::make_unique<Connection>(*this);
  }

  // The outcomes, each as its first letter and its reason.
  static std::string send(const std::shared_ptr<ScriptedBroker>& broker,
                          const std::vector<std::string>& bodies) {
    std::vector<Message> messages;
    messages.reserve(bodies.size());
    for (const std::string& body : bodies) messages.push_back({.body = body});
    std::string summary;
    for (const Outcome& outcome : Publisher(broker, std::chrono::seconds(60)).send(messages)) {
      summary += "dsuuuf"[static_cast<int>(outcome.kind)];
      if (!outcome.reason.empty()) summary += "(" + outcome.reason.reveal() + ")";
    }
    return summary;
  }

  mutable bool up = true;
  mutable std::vector<std::size_t> widths;
};

std::string send(const std::vector<std::string>& bodies) {
  return ScriptedBroker::send(std::make_shared<ScriptedBroker>(), bodies);
}

TEST_CASE("a publisher singles out the message that breaks the connection") {
  CHECK(send({"a", "hang up", "b", "c"}) == "df(the connection broke on this message: closed)dd");
}

TEST_CASE("a publisher singles out the message for which a window was refused") {
  CHECK(send({"a", "b", "c", "refuse", "d"}) == "dddf(refused)d");
}

TEST_CASE("no message is blamed for a broker that dies") {
  CHECK(send({"a", "die", "b"}) == "du(cannot connect to broker: down)u(cannot connect to broker: down)");
  CHECK(send({"die"}) == "u(cannot connect to broker: down)");
}

TEST_CASE("a publisher stops at an outage, unless the message may be its cause") {
  const std::string large(2'000'000, 'x');
  CHECK(send({"a", "busy" + large, "b"}) == "du(busy)u(busy)");
  CHECK(send({"a", "full" + large, "b"}) == "du(full)d");
}

TEST_CASE("a publisher sends small messages together and a very large one alone") {
  const auto broker = std::make_shared<ScriptedBroker>();
  CHECK(ScriptedBroker::send(broker, {"a", "b", std::string(2'000'000, 'x'), "c", "d", "e"}) == "dddddd");
  CHECK(broker->widths == std::vector<std::size_t>{2, 1, 3});
}

TEST_CASE("a broker's URL is decoded, and its password hidden in both spellings") {
  const BrokerUrl endpoint = parse_broker_url("amqps://kim:s3cr%40t-word@[::1]/%2Fshop", scheme);
  CHECK(endpoint.secure);
  CHECK(endpoint.host == "::1");
  CHECK(endpoint.user == "kim");
  CHECK(endpoint.password == "s3cr@t-word");
  CHECK(endpoint.path == "/shop");
  CHECK(endpoint.address == "amqps://[::1]:5671");
  CHECK(redact("s3cr%40t-word s3cr@t-word") == "[redacted] [redacted]");
}

TEST_CASE("a wrong URL is refused without being repeated") {
  for (const char* url : {"", "host:5672", "amqp://kim:12/34@host", "amqp://kim:a@b@host",
                          "amqp://a:1,amqp://b:1", "amqp://a,b", "amqp://host:70000"}) {
    CAPTURE(url);
    CHECK_THROWS_WITH(parse_broker_url(url, scheme), "url is not the URL of one server");
  }
  CHECK_THROWS_WITH(parse_broker_url("http://host", scheme), "url must start with amqp:// or amqps://");
  CHECK_THROWS_WITH(parse_broker_url("amqp://host?heartbeat=5", scheme),
                    "url cannot have a query or a fragment");
  CHECK_THROWS_WITH(parse_broker_url("amqp://host/{{ v }}", scheme), "url cannot be a template");
}

}  // namespace
}  // namespace rowcall
