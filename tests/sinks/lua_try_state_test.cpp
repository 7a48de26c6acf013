#include <doctest/doctest.h>

#include "sinks/lua/try_state.hpp"

namespace rowcall::lua {
namespace {

struct MapHost final : SinkHost {
  const std::string& job() const override { return name; }
  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    std::vector<std::optional<std::string>> values;
    values.reserve(keys.size());
    for (const auto& key : keys)
      values.push_back(saved.contains(key) ? std::optional(saved[key]) : std::nullopt);
    return values;
  }
  void remember(const std::vector<Entry>& entries) override {
    for (const auto& [key, value] : entries) {
      saved.erase(key);
      if (value) saved[key] = *value;
    }
  }
  void commit_write(pg::Transaction&, const Event&, const std::function<void()>&) override {}

  std::string name = "rules";
  std::map<std::string, std::string> saved;
};

// Makes a try of one event of entity "a", in which these rules fail. Returns the rules that it had to run.
std::vector<std::string> try_event(MapHost& host, std::int64_t number, std::vector<std::string> failing) {
  const Event event{.id = {1, number}, .origin = std::make_shared<Origin>(), .entity = "a", .row = "{}"};
  const Json row = Json::parse(event.row);
  const Message message{&event};
  TryState state(host, host.name, std::span(&message, 1));
  const PendingRules* pending = state.pending(event);
  const auto recency = state.entity(0).recency_of(event, row);
  if (pending == nullptr && recency == Entity::Recency::repeated) return {};
  if (pending == nullptr) state.entity(0).see(event, row, recency);
  auto ran = pending != nullptr ? pending->rules : std::vector<std::string>{"all"};
  state.set_pending(0, {std::move(failing), row});
  state.save();
  return ran;
}

TEST_CASE("an event is saved only while rules are pending for it") {
  MapHost host;
  for (std::int64_t number = 1; number <= 3; ++number) {
    try_event(host, number, {"x", "y"});
    CHECK(try_event(host, number, {"y"}) == std::vector<std::string>{"x", "y"});
    CHECK(host.saved.size() == 2);
    CHECK(try_event(host, number, {}) == std::vector<std::string>{"y"});
    CHECK(host.saved.size() == 1);
  }
}

TEST_CASE("a successful retry of an old event runs no rule when a crash repeats it") {
  MapHost host;
  try_event(host, 1, {"x"});
  try_event(host, 1'000'000, {});
  CHECK(try_event(host, 1, {}) == std::vector<std::string>{"x"});
  CHECK(try_event(host, 1, {}).empty());
}

}  // namespace
}  // namespace rowcall::lua
