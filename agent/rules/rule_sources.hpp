#pragma once

#include <vector>

#include "agent/config/config.hpp"
#include "sinks/lua/rule_fit.hpp"

namespace rowcall {

// The tables of every job that runs the rules of this table, through whichever sink. The databases are asked
// only for the columns of tables that one of `rules` names.
std::vector<lua::RuleSource> rule_sources(const Config& config, const lua::RulesTable& table,
                                          const std::vector<lua::Rule>& rules);

// Warns of each rule in the sink's rules table that fits none of these.
void check_rules(const SinkConfig& sink, const Config& config, Problems& problems);

}  // namespace rowcall
