#include "sinks/lua/rules.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/pg/table_pattern.hpp"
#include "core/sha256.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/script.hpp"
#include "sinks/writing/destination.hpp"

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

Sql select_rules(const pg::QualifiedName& table) {
  return Sql("SELECT name, source_table, script, COALESCE(version::bigint, 1), enabled::boolean, "
             "pg_catalog.to_json(trigger_cols), pg_catalog.to_json(on_events), "
             "pg_catalog.to_jsonb(whole_rule) ->> 'state_id' FROM ")
         << table << " whole_rule";
}

std::vector<Rule> rules_in(const pg::Rows& rows) {
  std::vector<Rule> rules;
  for (int row = 0; row < rows.size(); ++row) {
    Rule rule{rows.text(row, 0), rows.text(row, 1), rows.text(row, 2), rows.integer(row, 3),
              rows.flag(row, 4)};
    rule.trigger_cols = names_in(rows.view(row, 5), "trigger_cols", rule.fault);
    rule.on_events = names_in(rows.view(row, 6), "on_events", rule.fault);
    rule.state_id = rows.text(row, 7);
    rules.push_back(std::move(rule));
  }
  return rules;
}

Error changed_meanwhile(const std::string& name) {
  return Error(fmt::format("rule {} was changed or deleted meanwhile", Json(name).dump()), "load it again");
}

// Locks the rule, and gives the WHERE clause that finds it; nothing if there is none of that name.
// Throws Error if it is no longer as it was seen.
std::optional<Sql> lock_rule(pg::Transaction& transaction, const pg::QualifiedName& table,
                             const SeenRule& seen) {
  const Sql named = Sql(" WHERE name = ") << Param{seen.name};
  const auto rules = rules_in(transaction.query(select_rules(table) << named << " FOR UPDATE"));
  if (rules.empty()) return std::nullopt;
  const auto found = std::ranges::find_if(rules, [&](const Rule& rule) {
    return (!seen.version || seen.version == rule.version) &&
           (!seen.revision || seen.revision == rule.revision());
  });
  if (found == rules.end()) throw changed_meanwhile(seen.name);
  // Rules for different tables may share a name.
  if (rules.size() == 1) return named;
  return Sql() << named << " AND COALESCE(source_table::text, '') = " << Param{found->source_table};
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

std::string Rule::revision() const {
  const std::string text = Json(Json::Array{name, source_table, script, version, enabled, fault,
                                            Json(Json::Array(trigger_cols.begin(), trigger_cols.end())),
                                            Json(Json::Array(on_events.begin(), on_events.end()))})
                               .dump();
  return sha256_in_hex(text);
}

bool covers(const std::string& source_table, const std::string& table) {
  const auto pattern = pg::TablePattern::try_parse(source_table);
  if (!pattern) return same_table(source_table, table);
  const auto name = pg::QualifiedName::try_parse(table);
  return name && pattern->matches(*name);
}

std::string generation_key(const std::string& rule) {
  return "/generation/" + rule;
}

RulesTable::RulesTable(pg::Database database, pg::QualifiedName table)
    : database_(std::move(database)), table_(std::move(table)) {}

void RulesTable::refuse_if_unprepared(pg::Connection& connection, const pg::Failure& failure) const {
  if (!failure.is(pg::Cause::missing_table, pg::Cause::no_right)) return;
  const std::string grant = writing::full_grant(connection, table_);
  if (failure.is(pg::Cause::no_right))
    throw Error(fmt::format("the rules table {} cannot be used: {}", table_.text(), failure.reveal()), grant);
  throw Error(
      fmt::format("the rules table {} does not exist", table_.text()),
      fmt::format("CREATE TABLE {} (name text PRIMARY KEY, source_table text NOT NULL, script text NOT NULL, "
                  "version integer NOT NULL DEFAULT 1, enabled boolean NOT NULL DEFAULT true, "
                  "trigger_cols jsonb NOT NULL DEFAULT '[]', on_events jsonb NOT NULL DEFAULT '[]', "
                  "state_id uuid NOT NULL DEFAULT gen_random_uuid()); {}",
                  table_.quoted(), grant));
}

std::vector<Rule> RulesTable::list(pg::Connection& connection) const {
  return rules_in(pg::read(connection, select_rules(table_) << " ORDER BY name", pg::Access::read_filtered));
}

std::int64_t RulesTable::save(pg::Connection& connection, const Rule& rule,
                              const std::optional<std::string>& revision) const {
  rule.enabled ? rule.validate() : rule.validate_all_but_script();
  const Sql columns(" (source_table, script, enabled, trigger_cols, on_events, version, name) ");
  const Sql values = Sql() << Param{rule.source_table} << ", " << Param{rule.script} << ", "
                           << Param{rule.enabled ? "1" : "0"} << ", " << list_param(rule.trigger_cols) << ", "
                           << list_param(rule.on_events) << ", " << pg::number(rule.version + 1) << ", "
                           << Param{rule.name};
  pg::Transaction transaction(connection, pg::Access::write);
  if (rule.version == 0 && !revision) {
    const Sql insert = Sql("INSERT INTO ")
                       << table_ << columns << "VALUES (" << values << ") ON CONFLICT DO NOTHING";
    if (transaction.query(insert).affected() == 0)
      throw Error(fmt::format("there is a rule {} already", Json(rule.name).dump()));
  } else {
    const auto where = lock_rule(transaction, table_, {rule.name, rule.version, revision});
    if (!where) throw changed_meanwhile(rule.name);
    const Sql update = Sql("UPDATE ") << table_ << " SET" << columns << "= (" << values << ")" << *where;
    if (transaction.query(update).affected() == 0) throw changed_meanwhile(rule.name);
  }
  transaction.commit();
  return rule.version + 1;
}

bool RulesTable::remove(pg::Connection& connection, const SeenRule& seen) const {
  pg::Transaction transaction(connection, pg::Access::write);
  const auto where = lock_rule(transaction, table_, seen);
  if (!where || transaction.query(Sql("DELETE FROM ") << table_ << *where).affected() == 0) return false;
  transaction.commit();
  return true;
}

}  // namespace rowcall::lua
