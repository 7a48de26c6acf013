#include "agent/rules/rule_watch.hpp"

#include <algorithm>
#include <utility>

#include "agent/rules/rule_sources.hpp"

namespace rowcall {
namespace {

constexpr Duration rule_check_interval = std::chrono::seconds(5);

}  // namespace

RuleWatch::RuleWatch(std::shared_ptr<const SinkConfig> sink, std::vector<User> users, state::Store& store)
    : sink_(std::move(sink)),
      users_(std::move(users)),
      store_(store),
      find_(lua::broken_rule_finder(*sink_)) {}

Wake RuleWatch::run() {
  if (stopping()) return {};
  try {
    std::vector<lua::BrokenRule> rules = find_();
    if (rules != saved_) store_.ownership().save_broken_rules(by_sink_id(rules));
    saved_ = std::move(rules);
  } catch (const std::exception& failure) {
    // What was last found stands. The sink's own tries report a rules table that cannot be read.
    log::write(log::Level::debug, {{}, sink_->name}, failure.what());
  }
  return Wake::in(rule_check_interval);
}

// A rule concerns the jobs that watch its table. If none is known to, it concerns them all.
std::map<std::int64_t, std::vector<std::string>> RuleWatch::by_sink_id(
    const std::vector<lua::BrokenRule>& rules) const {
  std::map<std::int64_t, std::vector<std::string>> faults;
  for (const User& user : users_) {
    if (user.sink_id) faults[*user.sink_id] = {};
  }
  for (const lua::BrokenRule& rule : rules) {
    const auto watches = [&](const User& user) { return reads_table_of(*user.job, rule.table); };
    const bool concerns_all = std::ranges::none_of(users_, watches);
    for (const User& user : users_) {
      if (user.sink_id && (concerns_all || watches(user))) faults[*user.sink_id].push_back(rule.fault);
    }
  }
  return faults;
}

}  // namespace rowcall
