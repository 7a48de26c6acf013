#include "sinks/lua/lua_sender.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include "core/log.hpp"
#include "core/text.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/try_state.hpp"
#include "sinks/sender.hpp"
#include "sinks/writing/writer.hpp"

namespace rowcall::lua {
namespace {

using Recency = Entity::Recency;
using writing::Write;
using Apply = std::function<Outcome(Write)>;

Json row_of(const std::string& text) {
  return text.empty() ? Json() : Json::parse(text);
}

using LostNames = std::map<std::string, std::string>;

// `prev` may have been saved before a column was renamed.
Json under_present_names(const Json& prev, const LostNames& lost) {
  if (prev.type() != Json::Type::object) return prev;
  Json::Object members = prev.members();
  for (auto& [name, value] : members) {
    const auto later = lost.find(name);
    if (later != lost.end() && !later->second.empty() && prev.find(later->second) == nullptr)
      name = later->second;
  }
  return members;
}

// The run had rules to go through, and none of them ran.
Outcome not_run(const std::vector<std::string>& rules) {
  return Outcome::skipped(fmt::format("{} {} {} switched off, deleted or no longer for this row",
                                      rules.size() == 1 ? "rule" : "rules", quoted_list(rules, "and"),
                                      rules.size() == 1 ? "is" : "are"));
}

// Runs the rules on the events of a try. A rule's state changes only if its write committed, and a retry runs
// only the rules that have not succeeded for that event.
class LuaSender final : public Sender {
 public:
  LuaSender(const Settings& settings, SinkHost& host, std::shared_ptr<std::mutex> ungrouped)
      : settings_(settings),
        destination_(settings.destination),
        host_(host),
        ungrouped_(std::move(ungrouped)),
        writer_(destination_, host),
        rule_set_(settings) {}

  std::vector<Outcome> send(std::span<const Message> messages) override {
    try {
      refresh_rules();
    } catch (const pg::Failure& failure) {
      // No event is to blame, so none spends a try.
      return {messages.size(), Outcome::unreachable("cannot read the rules: " + failure.reason())};
    }
    rule_set_.recall_generations(host_);
    // The agent keeps an entity in one try at a time, but events without one share their memory.
    std::unique_lock lock(*ungrouped_, std::defer_lock);
    if (std::ranges::any_of(messages, [](const Message& each) { return each.event->entity.empty(); }))
      lock.lock();
    auto outcomes = deliver(messages);
    writer_.prune_receipts_if_due(outcomes);
    return outcomes;
  }

 private:
  void refresh_rules() {
    for (const auto* rule : rule_set_.refresh(writer_.connection())) {
      if (rule->fault().empty()) continue;
      log::write(log::Level::error, {host_.job(), destination_.sink},
                 rule->with_name(rule->fault()).pointing_to("rowcall check"),
                 "its runs fail; correct the rule, then use `rowcall retry`");
    }
  }

  // First assumes that every write will succeed, which lets them share transactions. If one does not, the
  // try is run again from the same memory, with each write that is left on its own.
  std::vector<Outcome> deliver(std::span<const Message> messages) {
    std::set<std::pair<const Event*, std::string>> committed;
    if (writer_.can_share() && messages.size() > 1) {
      TryState optimistic(host_, destination_.sink, messages);
      std::vector<Write> writes;
      auto outcomes = run(messages, optimistic, [&](Write write) {
        writes.push_back(std::move(write));
        return Outcome::delivered();
      });
      auto count = writer_.apply_together(writes);
      if (writes.size() == 1 && writer_.apply(writes[0]).kind == Outcome::Kind::delivered) count = 1;
      if (count == writes.size()) {
        optimistic.save();
        return outcomes;
      }
      for (const auto& write : std::span(writes).first(count)) committed.emplace(write.cause, write.action);
      for (auto& rule : rule_set_.rules()) rule.begin_try();
    }
    TryState state(host_, destination_.sink, messages);
    auto outcomes = run(messages, state, [&](const Write& write) {
      return committed.contains({write.cause, write.action}) ? Outcome::delivered() : writer_.apply(write);
    });
    state.save();
    return outcomes;
  }

  std::vector<Outcome> run(std::span<const Message> messages, TryState& state, const Apply& apply) {
    std::vector<Outcome> outcomes;
    outcomes.reserve(messages.size());
    writing::HoldPolicy policy(destination_);
    for (std::size_t at = 0; at < messages.size(); ++at) {
      const Event& event = *messages[at].event;
      auto outcome = policy.holds(event);
      if (!outcome) policy.note(event, outcome.emplace(run_event(event, at, state, apply)));
      outcomes.push_back(std::move(*outcome));
    }
    return outcomes;
  }

  // A rule would be run on a missing value, so the table's events wait until it is edited.
  std::optional<Outcome> wait_for_edit(const std::string& table, const Json& row, const LostNames& lost) {
    if (lost.empty() || !settings_.table) return std::nullopt;
    for (const LoadedRule& rule : rule_set_.rules()) {
      if (!rule.fault().empty() || !rule.watches(table)) continue;
      for (const std::string& name : rule.named_columns()) {
        const auto later = lost.find(name);
        if (later == lost.end() || row.find(name) != nullptr) continue;
        const std::string fate =
            later->second.empty() ? "dropped" : "renamed to " + Json(later->second).dump();
        return Outcome::unreachable(
                   rule.with_name(fmt::format(
                       "it names the column {} of {}, which was {}; the rows wait until it is edited",
                       Json(name).dump(), table, fate)))
            .of_table();
      }
    }
    return std::nullopt;
  }

  Outcome run_event(const Event& event, std::size_t at, TryState& state, const Apply& apply) {
    Entity& entity = state.entity(at);
    Json row;
    try {
      row = row_of(event.row);
    } catch (const Error& error) {
      return Outcome::failed(error.reason());
    }
    const LostNames lost = host_.lost_names(event.origin->table);
    if (auto waits = wait_for_edit(event.origin->table, row, lost)) return std::move(*waits);
    const PendingRules* pending = state.pending(event);
    const auto recency = entity.recency_of(event, row);
    if (pending == nullptr && recency == Recency::repeated) return Outcome::delivered();
    if (recency == Recency::replayed) return Outcome::skipped("the rules have seen this row, or a newer one");
    auto input = pending != nullptr ? Entity::input_with(event, row, pending->prev)
                                    : entity.input_of(event, row, recency);
    if (!lost.empty()) input.prev = under_present_names(input.prev, lost);
    if (pending == nullptr) entity.see(event, row, recency);

    Outcome outcome;
    // Waiting to retry a broken rule would keep the entity's later rows from the other rules.
    bool for_good = settings_.table.has_value();
    PendingRules left{{}, input.prev};
    bool any_ran = false;
    for (auto& rule : rule_set_.rules()) {
      const auto& name = rule.rule().name;
      if (!rule.watches(event.origin->table) || !rule.wants(input)) continue;
      if (pending != nullptr && std::ranges::count(pending->rules, name) == 0) continue;
      any_ran = true;
      const auto result = outcome.pauses_sink() ? outcome : run_rule(rule, event, input, entity, apply);
      if (result.kind == Outcome::Kind::delivered) continue;
      left.rules.push_back(name);
      for_good = for_good && result.has_failed_for_good();
      if (result.pauses_sink()) {
        outcome = result;
      } else {
        outcome = Outcome::failed(outcome.reason + (outcome.reason.empty() ? "" : "; ") +
                                  rule.with_name(result.reason));
      }
    }
    if (for_good && outcome.has_failed()) outcome.kind = Outcome::Kind::failed_for_good;
    state.set_pending(at, left);
    return any_ran || pending == nullptr ? outcome : not_run(pending->rules);
  }

  Outcome run_rule(LoadedRule& rule, const Event& event, const FireInput& input, Entity& entity,
                   const Apply& apply) const {
    const auto& name = rule.rule().name;
    try {
      auto plan = rule.plan(input, entity.state(rule.state_owner()), event.origin->table);
      Outcome outcome;
      if (!plan.statements.empty()) {
        outcome =
            apply({&event, destination_.sink + (name.empty() ? "" : "/") + name, std::move(plan.statements)});
      }
      if (outcome.has_failed() && writer_.was_rejected())
        return Outcome::failed_for_good(rule.about_its_statement(outcome.reason));
      if (outcome.kind == Outcome::Kind::delivered)
        entity.set_state(rule.state_owner(), std::move(plan.state));
      return outcome;
    } catch (const Error& error) {
      return Outcome::failed_for_good(with_hint(error));
    }
  }

  const Settings& settings_;
  const writing::Destination& destination_;
  SinkHost& host_;
  std::shared_ptr<std::mutex> ungrouped_;
  writing::Writer writer_;
  RuleSet rule_set_;
};

std::string preview_rule(LoadedRule& rule, const FireInput& input, const Entity& entity,
                         const std::string& table) {
  const auto plan = rule.plan(input, entity.state(rule.state_owner()), table);
  std::string text;
  for (const auto& operation : plan.operations) text += rule.with_name(operation.dump()).reveal() + '\n';
  return text;
}

}  // namespace

std::unique_ptr<Channel> open_channel(const Settings& settings, SinkHost& host) {
  return channel_of(settings.destination.concurrency,
                    [&settings, &host, ungrouped = std::make_shared<std::mutex>()] {
                      return std::make_unique<LuaSender>(settings, host, ungrouped);
                    });
}

std::string preview(const Settings& settings, const Message& message, SinkHost& host) {
  if (settings.table && host.is_offline()) return "its rules are in the database, which is not asked\n";
  const Event& event = *message.event;
  pg::Connection connection(settings.destination.database);
  RuleSet rule_set(settings);
  rule_set.refresh(connection);
  rule_set.recall_generations(host);
  TryState state(host, settings.destination.sink, std::span(&message, 1));
  const Entity& entity = state.entity(0);
  const Json row = row_of(event.row);
  const auto input = event.old_row.empty() ? entity.input_of(event, row, Recency::newest)
                                           : Entity::input_with(event, row, row_of(event.old_row));
  std::string text;
  for (auto& rule : rule_set.rules()) {
    if (!rule.watches(event.origin->table) || !rule.wants(input)) continue;
    try {
      text += preview_rule(rule, input, entity, event.origin->table);
    } catch (const Error& error) {
      if (!settings.table) throw;
      text += rule.with_name(error.reason()).reveal() + '\n';
    }
  }
  return text.empty() ? "no operations\n" : text;
}

}  // namespace rowcall::lua
