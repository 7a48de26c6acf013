#include "agent/rules/rule_sources.hpp"

#include <fmt/core.h>
#include <algorithm>
#include <map>
#include <memory>
#include <span>
#include <utility>

#include "cursor/catalog/present_tables.hpp"
#include "cursor/catalog/table_shape.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/outline.hpp"
#include "sinks/lua/targets.hpp"

namespace rowcall {
namespace {

// Describes tables with one connection to each database.
class ColumnReader {
 public:
  // A pattern's first table stands for all.
  // A failure is left for the job's own status, or its part of `check`, to report.
  std::optional<lua::RuleSource::Columns> read(const pg::Database& database, const TableSpec& spec) {
    const auto [entry, is_new] = connections_.try_emplace(database.name);
    std::unique_ptr<pg::Connection>& connection = entry->second;
    if (is_new) connection = std::make_unique<pg::Connection>(database);
    if (!connection) return std::nullopt;
    try {
      const std::vector<TableSpec> tables = present_tables(*connection, std::span(&spec, 1));
      if (tables.empty()) return std::nullopt;
      const TableShape shape = describe_table(*connection, tables.front());
      return lua::RuleSource::Columns{names_of(shape.columns), names_of(shape.key)};
    } catch (const pg::Failure& failure) {
      // A database that does not answer is waited for once, and not for each table.
      if (failure.kind() != pg::Failure::Kind::refused) connection.reset();
      return std::nullopt;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

 private:
  std::map<std::string, std::unique_ptr<pg::Connection>> connections_;
};

}  // namespace

bool runs_rules_of(const SinkConfig& sink, const lua::RulesTable& table) {
  const lua::RulesTable* own = lua::rules_table_of(sink);
  return own != nullptr && own->database().name == table.database().name &&
         lua::same_table(own->name().text(), table.name().text());
}

bool runs_rules_of(const JobConfig& job, const lua::RulesTable& table) {
  return std::ranges::any_of(job.sinks, [&](const auto& sink) { return runs_rules_of(*sink, table); });
}

bool reads_table_of(const JobConfig& job, const std::string& source_table) {
  const lua::Rule rule{.source_table = source_table};
  return std::ranges::any_of(job.tables,
                             [&](const TableSpec& table) { return lua::is_for_table(rule, table.text()); });
}

std::vector<lua::RuleSource> rule_sources(const Config& config, const lua::RulesTable& table,
                                          const std::vector<lua::Rule>& rules) {
  ColumnReader columns;
  std::vector<lua::RuleSource> sources;
  for (const auto& job : config.jobs) {
    const std::optional<pg::Database>& database = job->database;
    if (!database || !runs_rules_of(*job, table)) continue;
    for (const TableSpec& spec : job->tables) {
      lua::RuleSource source{job->name, spec.text(), job->events, job->entity};
      const auto names_it = [&](const lua::Rule& rule) { return lua::is_for_table(rule, source.table); };
      if (std::ranges::any_of(rules, names_it)) source.columns = columns.read(*database, spec);
      sources.push_back(std::move(source));
    }
  }
  return sources;
}

std::vector<Error> warnings_of(const lua::Rule& rule, const std::vector<lua::RuleSource>& sources,
                               pg::Connection& connection, const lua::Trial& trial) {
  if (!rule.enabled) return {};
  std::vector<Error> warnings = lua::misfits_of(rule, sources, trial.nil_reads);
  Json::Array operations = lua::outline_of(rule.script).operations;
  operations.insert(operations.end(), trial.operations.begin(), trial.operations.end());
  try {
    for (const Error& misfit : lua::target_misfits(connection, operations)) {
      const auto is_same = [&](const Error& other) { return other.reason() == misfit.reason(); };
      if (std::ranges::none_of(warnings, is_same)) warnings.push_back(misfit);
    }
  } catch (const pg::Failure& failure) {
    warnings.emplace_back("the tables that it writes to could not be checked: " + failure.reveal());
  }
  return warnings;
}

void check_rules(const SinkConfig& sink, const Config& config, Problems& problems) {
  const lua::RulesTable* table = lua::rules_table_of(sink);
  if (table == nullptr) return;
  std::vector<lua::Rule> rules;
  pg::Connection connection(table->database());
  try {
    rules = table->list(connection);
  } catch (const Error&) {
    return;  // The sink's own check has reported it.
  }
  const auto sources = rule_sources(config, *table, rules);
  for (const lua::Rule& rule : rules) {
    for (const Error& misfit : warnings_of(rule, sources, connection)) {
      problems.warn(sink.place,
                    fmt::format("sink \"{}\": rule {}: {}", sink.name, Json(rule.name).dump(), misfit.what()),
                    misfit.hint());
    }
  }
}

}  // namespace rowcall
