#include "sinks/lua/rules.hpp"

#include <fmt/core.h>

#include "core/pg/table_pattern.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/script.hpp"

namespace rowcall::lua {
namespace {

using pg::Param;
using pg::Sql;

// The column may be json, jsonb, an array, or text that holds JSON.
std::vector<std::string> names_in(std::string_view cell, std::string_view column, std::string& fault) {
  std::vector<std::string> names;
  try {
    Json list = cell.empty() ? Json() : Json::parse(cell);
    if (list.type() == Json::Type::string)
      list = list.as_string().empty() ? Json() : Json::parse(list.as_string());
    if (list.is_null()) return names;
    for (const auto& item : list.items()) names.push_back(item.as_string());
  } catch (const Error&) {
    fault = fmt::format("{} must be a JSON list of strings", column);
  }
  return names;
}

Param list_param(const std::vector<std::string>& names) {
  return {Json(Json::Array(names.begin(), names.end())).dump()};
}

pg::Rows write(pg::Connection& connection, const Sql& statement) {
  pg::Transaction transaction(connection, pg::Access::write);
  auto rows = transaction.query(statement);
  transaction.commit();
  return rows;
}

}  // namespace

void Rule::validate() const {
  validate_all_but_script();
  const Script loaded("script", script);
}

void Rule::validate_all_but_script() const {
  if (!fault.empty()) throw Error(fault);
  if (name.empty()) throw Error("a rule needs a name");
  try {
    if (!pg::TablePattern::try_parse(source_table)) pg::QualifiedName::parse(source_table);
    for (const auto& column : trigger_cols) pg::parse_field_name(column);
  } catch (const Error& error) {
    // The usual hint is for TOML, whose outer quotes would be wrong in the editor and in the table.
    throw Error(error.what(),
                R"(a name with more than A-Z, a-z, 0-9 and _ is quoted as in SQL: shop."Order Details")");
  }
  for (const auto& event : on_events) {
    if (event == "insert" || event == "update" || event == "delete") continue;
    throw Error(fmt::format(R"(on_events has {}, not "insert", "update" or "delete")", Json(event).dump()));
  }
}

RulesTable::RulesTable(pg::Database database, pg::QualifiedName table)
    : database_(std::move(database)), table_(std::move(table)) {}

std::string RulesTable::ddl() const {
  return fmt::format(
      "CREATE TABLE {} (name text PRIMARY KEY, source_table text NOT NULL, script text NOT NULL, "
      "version integer NOT NULL DEFAULT 1, enabled boolean NOT NULL DEFAULT true, "
      "trigger_cols jsonb NOT NULL DEFAULT '[]', on_events jsonb NOT NULL DEFAULT '[]');",
      table_.quoted());
}

std::vector<Rule> RulesTable::list(pg::Connection& connection) const {
  const auto rows =
      pg::read(connection,
               Sql("SELECT name, source_table, script, COALESCE(version::bigint, 1), enabled::boolean, "
                   "pg_catalog.to_json(trigger_cols), pg_catalog.to_json(on_events) FROM ")
                   << table_ << " ORDER BY name",
               pg::Access::read_filtered);
  std::vector<Rule> rules;
  for (int row = 0; row < rows.size(); ++row) {
    Rule rule{rows.text(row, 0), rows.text(row, 1), rows.text(row, 2), rows.integer(row, 3),
              rows.flag(row, 4)};
    rule.trigger_cols = names_in(rows.view(row, 5), "trigger_cols", rule.fault);
    rule.on_events = names_in(rows.view(row, 6), "on_events", rule.fault);
    rules.push_back(std::move(rule));
  }
  return rules;
}

std::int64_t RulesTable::save(pg::Connection& connection, const Rule& rule) const {
  rule.enabled ? rule.validate() : rule.validate_all_but_script();
  const Sql columns(" (source_table, script, enabled, trigger_cols, on_events, version, name) ");
  const Sql values = Sql() << Param{rule.source_table} << ", " << Param{rule.script} << ", "
                           << Param{rule.enabled ? "1" : "0"} << ", " << list_param(rule.trigger_cols) << ", "
                           << list_param(rule.on_events) << ", " << Param{std::to_string(rule.version + 1)}
                           << ", " << Param{rule.name};
  const auto name = Json(rule.name).dump();
  if (rule.version == 0) {
    const Sql insert = Sql("INSERT INTO ")
                       << table_ << columns << "VALUES (" << values << ") ON CONFLICT DO NOTHING";
    if (write(connection, insert).affected() == 0)
      throw Error(fmt::format("there is a rule {} already", name));
  } else {
    const Sql update = Sql("UPDATE ")
                       << table_ << " SET" << columns << "= (" << values
                       << ") WHERE name = " << Param{rule.name}
                       << " AND COALESCE(version::bigint, 1) = " << Param{std::to_string(rule.version)};
    if (write(connection, update).affected() == 0) {
      throw Error(fmt::format("rule {} was changed or deleted meanwhile", name), "load it again");
    }
  }
  return rule.version + 1;
}

bool RulesTable::remove(pg::Connection& connection, const std::string& name) const {
  return write(connection, Sql("DELETE FROM ") << table_ << " WHERE name = " << Param{name}).affected() > 0;
}

Json try_rule(const Rule& rule, const Sample& sample) {
  try {
    const std::string event = !sample.event.empty()   ? sample.event
                              : sample.prev.is_null() ? "insert"
                                                      : "update";
    auto operations =
        operations_in(Script("script", rule.script).fire({sample.row, sample.prev, event}, {}).returned);
    statements_for(operations, rule.source_table);
    return Json::Object{{"operations", std::move(operations)}};
  } catch (const Error& error) {
    return Json::Object{{"error", with_hint(error)}};
  }
}

}  // namespace rowcall::lua
