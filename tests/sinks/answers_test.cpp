#include <doctest/doctest.h>
#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <thread>

#include "core/handle.hpp"
#include "sinks/batch.hpp"
#include "sinks/http/oauth.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;
using enum Outcome::Kind;

struct IdleHost final : SinkHost {
  const std::string& job() const override { return name; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>&) override { return {}; }
  void remember(const std::vector<Entry>&) override {}
  void commit_write(pg::Transaction&, const Event&, const std::function<void()>&) override {}

  std::string name = "j";
};

// One try of the sink that these keys describe, with an event for each item of `wants_answer`.
std::vector<Outcome> try_once(const std::string& keys, const std::vector<bool>& wants_answer) {
  Problems problems;
  Reading reading{problems};
  const Setting table = parse_toml(keys, "/rowcall.toml", problems).value_or(Setting());
  Section section(table, "sink", reading);
  const SinkConfig config = parse_sink("out", section, {});
  REQUIRE(!problems.has_errors());

  const Event event{.origin = std::make_shared<const Origin>(), .row = "{}"};
  std::vector<Message> messages;
  for (const bool wants : wants_answer) {
    Scope scope(event, "j");
    config.sink->render(scope, messages.emplace_back(Message{.event = &event, .wants_answer = wants}));
  }
  IdleHost host;
  const auto channel = config.sink->open(host);
  channel->start(1, messages);
  return channel->collect(60s).at(0).outcomes;
}

// The same for an http sink whose receiver gives this response.
std::vector<Outcome> answered_with(const std::string& response, const std::string& keys,
                                   const std::vector<bool>& wants_answer = {true}) {
  const Descriptor listener(::socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  REQUIRE(::bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
  REQUIRE(::listen(listener.get(), 1) == 0);
  ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size);
  const std::jthread receiver([&] {
    const Descriptor client(::accept(listener.get(), nullptr, nullptr));
    std::array<char, 4096> request{};
    ::recv(client.get(), request.data(), request.size(), 0);
    ::send(client.get(), response.data(), response.size(), MSG_NOSIGNAL);
  });
  return try_once(
      fmt::format("type = 'http'\nurl = 'http://127.0.0.1:{}/'\n{}", ntohs(address.sin_port), keys),
      wants_answer);
}

std::string response(int status, const std::string& body, const std::string& headers = "") {
  return fmt::format("HTTP/1.1 {} X\r\nContent-Length: {}\r\n{}\r\n{}", status, body.size(), headers, body);
}

Outcome output_of(const std::string& command, bool wants_answer = true) {
  return try_once(fmt::format("type = 'shell'\ncommand = '''{}'''", command), {wants_answer}).at(0);
}

}  // namespace

TEST_CASE("an HTTP body is the answer of each event that wants it") {
  const auto outcomes = answered_with(response(201, "{\"number\": 7}"), "batch = 3", {true, false, true});
  CHECK(outcomes.at(0).answer == "{\"number\": 7}");
  CHECK(outcomes.at(1).answer.empty());
  CHECK(outcomes.at(2).answer == "{\"number\": 7}");
  CHECK(answered_with(response(409, "known"), "delivered_on = [409]").at(0).answer == "known");
}

TEST_CASE("an HTTP answer that is wanted must be whole and within the limit") {
  const std::string longest(most_answer_bytes, 'x');
  CHECK(answered_with(response(200, longest), "").at(0).answer.size() == most_answer_bytes);
  CHECK(answered_with(response(200, longest + "x"), "").at(0).reason.reveal() ==
        "HTTP 200, but the answer was cut short: it is longer than 1 MiB");
  CHECK(answered_with(response(200, longest + "x"), "", {false}).at(0).kind == delivered);
  CHECK(answered_with("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n123", "").at(0).kind == failed);
}

TEST_CASE("a status tells the worker whether to probe or to split") {
  const Outcome busy = answered_with(response(503, "", "Retry-After: 120\r\n"), "").at(0);
  CHECK(busy.kind == suspected_outage);
  CHECK(busy.retry_after == 120s);
  const Outcome refused = answered_with(response(422, "no"), "reject_on = [422]").at(0);
  CHECK(refused.kind == rejected);
  CHECK(refused.reason.sentence == "HTTP 422");
  CHECK(refused.reason.reveal() == "HTTP 422: no");
}

TEST_CASE("a command's output is its answer, up to the limit") {
  CHECK(output_of("printf 'a\\n\\nb\\n'; echo noise >&2").answer == "a\n\nb");
  CHECK(output_of("echo unwanted", false).answer.empty());
  CHECK(output_of("head -c 1048576 /dev/zero").answer.size() == most_answer_bytes);
  CHECK(output_of("head -c 3000000 /dev/zero").reason.reveal() ==
        "the command's output is longer than 1 MiB");
  CHECK(output_of("head -c 3000000 /dev/zero", false).kind == delivered);
  CHECK(output_of("echo half; exit 3").answer.empty());
}

TEST_CASE("the copies of a batch's answer are bounded") {
  const std::vector messages(65, Message{.wants_answer = true});
  const auto outcomes = outcome_for_each(messages, {.answer = std::string(most_answer_bytes, 'x')});
  CHECK(outcomes.at(64).kind == failed);
}

TEST_CASE("a token is renewed a minute before it expires, or halfway through a short life") {
  const auto renewal = [](const std::string& members) {
    return http_client::Grant::from({200, R"({"access_token": "t")" + members + "}"}, Time()).renew_at;
  };
  CHECK(renewal(R"(, "expires_in": 3600)") == Time(3540s));
  CHECK(renewal(R"(, "expires_in": "3600", "token_type": "bearer")") == Time(3540s));
  CHECK(renewal(R"(, "expires_in": 10)") == Time(5s));
  CHECK(!renewal(""));
}

TEST_CASE("an answer without a usable token spends no try, and is not shown") {
  for (const char* body : {"canary", "[]", R"({"access_token": "canary\r\nX: 1"})",
                           R"({"access_token": "canary", "token_type": "mac"})", R"({"token": "canary"})"}) {
    const auto grant = http_client::Grant::from({200, body}, Time());
    CHECK(grant.token.empty());
    CHECK(grant.refusal.kind == unreachable);

    CHECK(grant.refusal.reason.reveal().find("canary") == std::string::npos);
  }
}

}  // namespace rowcall
