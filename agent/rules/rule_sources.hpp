#pragma once

#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "sinks/lua/rule_fit.hpp"

namespace rowcall {

// Whether the sink runs the rules of this table.
bool runs_rules_of(const SinkConfig& sink, const lua::RulesTable& table);
bool runs_rules_of(const JobConfig& job, const lua::RulesTable& table);
// Whether a rule's `source_table` may stand for one of the job's.
bool reads_table_of(const JobConfig& job, const std::string& source_table);

// The tables of every job that runs the rules of this table, through whichever sink. The databases are asked
// only for the columns of tables that one of `rules` names.
std::vector<lua::RuleSource> rule_sources(const Config& config, const lua::RulesTable& table,
                                          const std::vector<lua::Rule>& rules);

// Why the rule would not do what its author expects, by its text and by a trial on a sample, if it has had
// one. The connection is to the sink's database.
std::vector<Error> warnings_of(const lua::Rule& rule, const std::vector<lua::RuleSource>& sources,
                               pg::Connection& connection, const lua::Trial& trial = {});

// Warns of each rule in the sink's rules table that has any.
void check_rules(const SinkConfig& sink, const Config& config, Problems& problems);

}  // namespace rowcall
