#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "agent/runtime/work.hpp"
#include "agent/state/store.hpp"
#include "sinks/lua/broken_rules.hpp"

namespace rowcall {

// Keeps the store told which rules of one sink's `rules_table` cannot run. Tries would find them too, but a
// rule is broken and mended whether or not rows come. One watch serves all of the sink's jobs.
class RuleWatch : public Work {
 public:
  struct User {
    std::shared_ptr<const JobConfig> job;
    std::optional<std::int64_t> sink_id;  // Nothing for a job that this agent does not run.
  };

  // The sink has a `rules_table`. The store outlives the watch.
  RuleWatch(std::shared_ptr<const SinkConfig> sink, std::vector<User> users, state::Store& store);

  Wake run() override;
  bool went_well() override { return true; }

 private:
  std::map<std::int64_t, std::vector<std::string>> by_sink_id(
      const std::vector<lua::BrokenRule>& rules) const;

  const std::shared_ptr<const SinkConfig> sink_;
  const std::vector<User> users_;
  state::Store& store_;
  const lua::BrokenRuleFinder find_;
  std::optional<std::vector<lua::BrokenRule>> saved_;
};

}  // namespace rowcall
