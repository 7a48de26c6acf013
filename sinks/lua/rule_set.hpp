#pragma once

#include <list>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sinks/lua/entity.hpp"
#include "sinks/lua/rules.hpp"
#include "sinks/lua/script.hpp"
#include "sinks/writing/destination.hpp"

namespace rowcall::lua {

struct Settings {
  writing::Destination destination;
  std::optional<RulesTable> table;
  std::string script;  // Used if there is no table.
  std::string script_name = "script";
};

// A rule that is ready to run, or knows why it is not. A sink's own script is one without a name.
class LoadedRule {
 public:
  struct Plan {
    Json::Array operations;
    std::vector<pg::Sql> statements;
    Json state;
  };

  LoadedRule(Rule rule, const Settings& settings);

  const Rule& rule() const { return rule_; }
  // Empty unless it cannot run.
  const Reason& fault() const { return fault_; }
  const StateOwner& state_owner() const { return state_owner_; }
  void set_generation(std::string generation) { state_owner_.generation = std::move(generation); }
  // A rule that does not say validly which rows it is for takes them all, so that none is lost to it.
  bool watches(const std::string& table) const;
  // Those of its `trigger_cols` and its script.
  const std::vector<std::string>& named_columns() const { return named_columns_; }
  bool wants(const FireInput& input) const;
  // Throws Error.
  Plan plan(const FireInput& input, const Json& state, const std::string& table);
  // The message, after the rule's name.
  Reason with_name(const Reason& message) const;
  // The server quotes the names in a statement, and a script may have made those from the row. So its
  // message counts as outside words, unless each name that it quotes stands in the script.
  Reason about_its_statement(const Reason& reason) const;

  void begin_try() { overruns_ = 0; }

 private:
  Rule rule_;
  StateOwner state_owner_;
  bool names_a_table_;
  bool has_valid_columns_ = false;
  std::vector<std::string> trigger_columns_;  // Without their quotes.
  std::vector<std::string> named_columns_;
  std::optional<Script> script_;
  Reason fault_;
  int overruns_ = 0;
};

// The enabled rules of a sink. Scripts are loaded again only when they have changed.
class RuleSet {
 public:
  explicit RuleSet(const Settings& settings) : settings_(settings) {}

  // Returns the rules that are new or changed. Throws pg::Failure.
  std::vector<const LoadedRule*> refresh(pg::Connection& connection);
  // Call it after refresh(), before any rule's state is read. Throws Error.
  void recall_generations(SinkHost& host);
  std::list<LoadedRule>& rules() { return rules_; }

 private:
  const Settings& settings_;
  std::list<LoadedRule> rules_;
};

}  // namespace rowcall::lua
