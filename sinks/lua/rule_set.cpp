#include "sinks/lua/rule_set.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/pg/table_pattern.hpp"
#include "core/text.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/outline.hpp"

namespace rowcall::lua {
namespace {

constexpr Duration time_limit = std::chrono::seconds(1);
// A rule that never ends would otherwise slow the others to a row a second.
constexpr int most_overruns = 3;

Json cell(const Json& row, const std::string& column) {
  const Json* value = row.find(column);
  return value != nullptr ? *value : Json();
}

// State, receipts and retries go by the name, so neither of two such rules may run. They are sorted by name.
void mark_namesakes(std::vector<Rule>& rules) {
  for (auto one = rules.begin(); one != rules.end(); ++one) {
    for (auto other = one + 1; other != rules.end() && other->name == one->name; ++other) {
      if (covers(one->source_table, other->source_table) || covers(other->source_table, one->source_table))
        one->fault = other->fault = "another rule of this table has the same name";
    }
  }
}

}  // namespace

LoadedRule::LoadedRule(Rule rule, const Settings& settings)
    : rule_(std::move(rule)),
      state_owner_{rule_.name, "", rule_.state_id},
      names_a_table_(pg::TablePattern::try_parse(rule_.source_table) ||
                     pg::QualifiedName::try_parse(rule_.source_table)) {
  try {
    if (settings.table) rule_.validate_all_but_script();
    for (const auto& column : rule_.trigger_cols) trigger_columns_.push_back(pg::parse_field_name(column));
    has_valid_columns_ = true;
    named_columns_ = trigger_columns_;
    const Outline outline = outline_of(rule_.script);
    named_columns_.insert(named_columns_.end(), outline.columns.begin(), outline.columns.end());
    script_.emplace(settings.script_name, rule_.script, std::min(time_limit, settings.destination.timeout));
  } catch (const Error& error) {
    fault_ = error.reason();
  }
}

bool LoadedRule::watches(const std::string& table) const {
  return !names_a_table_ || covers(rule_.source_table, table);
}

bool LoadedRule::wants(const FireInput& input) const {
  if (!has_valid_columns_) return true;
  const auto& events = rule_.on_events;
  if (!events.empty() && std::ranges::find(events, input.event) == events.end()) return false;
  if (trigger_columns_.empty() || input.event == "delete") return true;
  return std::ranges::any_of(trigger_columns_, [&](const std::string& column) {
    return cell(input.row, column) != cell(input.prev, column);
  });
}

LoadedRule::Plan LoadedRule::plan(const FireInput& input, const Json& state, const std::string& table) {
  if (!script_) throw Error(fault_);
  if (overruns_ >= most_overruns) throw Error("not run, as the script ran out of time on the rows before");
  try {
    auto result = script_->fire(input, state);
    overruns_ = 0;
    Plan plan{operations_in(result.returned), {}, std::move(result.state)};
    plan.statements = statements_for(plan.operations, table);
    return plan;
  } catch (const Error&) {
    if (script_->ran_out_of_time()) ++overruns_;
    throw;
  }
}

Reason LoadedRule::with_name(const Reason& message) const {
  return rule_.name.empty() ? message : fmt::format("rule {}: ", Json(rule_.name).dump()) + message;
}

Reason LoadedRule::about_its_statement(const Reason& reason) const {
  for (std::string_view rest = reason.sentence; !rest.empty();) {
    take_until(rest, "\"");
    if (rule_.script.find(take_until(rest, "\"")) == std::string::npos)
      return {"the database has refused its statement", OutsideWords(reason.reveal())};
  }
  return reason;
}

std::vector<const LoadedRule*> RuleSet::refresh(pg::Connection& connection) {
  auto wanted =
      settings_.table ? settings_.table->list(connection) : std::vector{Rule{.script = settings_.script}};
  std::list<LoadedRule> rules;
  std::vector<const LoadedRule*> loaded;
  std::erase_if(wanted, [](const Rule& rule) { return !rule.enabled; });
  mark_namesakes(wanted);
  for (auto& rule : wanted) {
    if (const auto known = std::ranges::find(rules_, rule, &LoadedRule::rule); known != rules_.end()) {
      rules.splice(rules.end(), rules_, known);
    } else {
      loaded.push_back(&rules.emplace_back(std::move(rule), settings_));
    }
    rules.back().begin_try();
  }
  rules_ = std::move(rules);
  return loaded;
}

void RuleSet::recall_generations(SinkHost& host) {
  if (!settings_.table || rules_.empty()) return;
  std::vector<std::string> keys;
  for (const LoadedRule& rule : rules_) keys.push_back(generation_key(rule.rule().name));
  auto rule = rules_.begin();
  for (const auto& generation : host.recall(keys)) (rule++)->set_generation(generation.value_or(""));
}

}  // namespace rowcall::lua
