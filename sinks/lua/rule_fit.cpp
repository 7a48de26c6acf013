#include "sinks/lua/rule_fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/pg/name_hints.hpp"
#include "core/pg/table_pattern.hpp"
#include "core/text.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/outline.hpp"

namespace rowcall::lua {
namespace {

// The editor tries every rule of a table in one request.
constexpr Duration blank_trial_limit = std::chrono::milliseconds(200);

bool is_listed(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

Error unread_table(const std::string& table, const std::vector<RuleSource>& sources) {
  std::vector<std::string> known;
  known.reserve(sources.size());
  for (const RuleSource& source : sources) known.push_back(source.table);
  const auto nearest = nearest_name(table, known);
  return Error(fmt::format("it never runs, since no job with these rules reads the table {}", table),
               nearest ? "did you mean " + pg::as_toml_string(known[*nearest]) + "?"
                       : "name a table as the job names it");
}

std::optional<pg::TablePattern> as_pattern(const std::string& table) {
  if (const auto name = pg::QualifiedName::try_parse(table)) return pg::TablePattern::only(*name);
  return pg::TablePattern::try_parse(table);
}

// Two wildcards are taken to have a name in common.
bool may_overlap(const pg::TablePattern::Part& one, const pg::TablePattern::Part& other) {
  return (one.has_wildcard && other.has_wildcard) || one.matches(other.name) || other.matches(one.name);
}

void add_column_misfits(const Rule& rule, const RuleSource& source, const std::vector<std::string>& read,
                        const Outline& outline, std::set<std::string> used, std::vector<Error>& misfits) {
  for (const std::string& written : rule.trigger_cols) {
    const std::string name = pg::parse_field_name(written);
    if (is_listed(read, name)) continue;
    misfits.emplace_back(
        fmt::format(R"(it waits for a change of {}, which is no column that job "{}" reads from {})",
                    Json(name).dump(), source.job, source.table),
        pg::did_you_mean_column(name, read));
  }
  // In a branch that no trial has taken, `row` may be another table, so only a slip of the pen is reported.
  for (const std::string& name : outline.columns) {
    if (nearest_name(name, read)) used.insert(name);
  }
  for (const std::string& name : used) {
    if (is_listed(read, name)) continue;
    misfits.emplace_back(
        fmt::format(R"(its script reads "{}", which is no column that job "{}" reads from {})", name,
                    source.job, source.table),
        pg::did_you_mean_column(name, read));
  }
}

// To a rule, an entity's first row is an insert and each later one an update, whatever the table saw.
void add_event_misfits(const Rule& rule, const RuleSource& source, std::vector<Error>& misfits) {
  const auto wants = [&](std::string_view event) {
    return rule.on_events.empty() || is_listed(rule.on_events, event);
  };
  const auto add = [&](const std::string& what, std::string hint) {
    misfits.emplace_back(fmt::format(R"(in job "{}" {})", source.job, what), std::move(hint));
  };
  const bool has_inserts = source.events.contains(EventKind::insert);
  const bool has_updates = source.events.contains(EventKind::update);
  if (!wants("insert") && !wants("update")) {
    if (!source.events.contains(EventKind::remove))
      add("it never runs, since the job does not watch deletes", R"(add "delete" to the job's events)");
    return;
  }
  if (!has_inserts && !has_updates) {
    if (!wants("delete")) add("it never runs, since the job watches only deletes", R"(choose "delete")");
    return;
  }
  if (wants("insert") == wants("update") || !source.columns) return;
  const bool groups_rows =
      !source.entity.empty() && !std::ranges::is_permutation(source.entity, source.columns->key);
  if (wants("insert") && groups_rows) {
    add(fmt::format("it runs only for the first row of each {}, since later rows count as updates",
                    fmt::join(source.entity, " and ")),
        R"(to run it for every row, choose "update" too)");
  } else if (wants("insert") && !has_inserts) {
    add("it runs only for the first change of each row, since the job does not watch inserts",
        R"(to run it for every change, choose "update" too)");
  } else if (wants("update") && !groups_rows && !has_updates) {
    add("no row counts as an update, since each is new and an entity of its own",
        R"(choose "insert", or give the job an entity, or add "update" to its events)");
  }
}

std::vector<Error> source_misfits(const Rule& rule, const std::vector<RuleSource>& sources,
                                  const Outline& outline, const std::set<std::string>& used) {
  std::vector<Error> first;
  for (const RuleSource& source : sources) {
    if (!is_for_table(rule, source.table)) continue;
    std::vector<Error> misfits;
    if (source.columns) add_column_misfits(rule, source, source.columns->read, outline, used, misfits);
    add_event_misfits(rule, source, misfits);
    if (misfits.empty()) return {};
    if (first.empty()) first = std::move(misfits);
  }
  if (first.empty()) first.push_back(unread_table(rule.source_table, sources));
  return first;
}

}  // namespace

bool is_for_table(const Rule& rule, const std::string& table) {
  if (covers(rule.source_table, table) || covers(table, rule.source_table)) return true;
  if (const auto name = pg::QualifiedName::try_parse(rule.source_table);
      name && same_table(rule.source_table, name->name.text()) && covers(table, name->name.text()))
    return true;
  const auto one = as_pattern(rule.source_table);
  const auto other = as_pattern(table);
  if (!one || !other || !may_overlap(one->name, other->name)) return false;
  return one->schema && other->schema ? may_overlap(*one->schema, *other->schema)
                                      : one->schema == other->schema;
}

std::vector<Error> misfits_of(const Rule& rule, const std::vector<RuleSource>& sources, NilReads nil_reads) {
  if (!rule.enabled) return {};
  try {
    rule.validate_all_but_script();
  } catch (const Error&) {
    return {};
  }
  const Outline outline = outline_of(rule.script);
  NilReads blank = try_rule(rule, {}, blank_trial_limit).nil_reads;
  nil_reads.columns.merge(blank.columns);
  nil_reads.globals.merge(blank.globals);
  std::vector<Error> misfits = source_misfits(rule, sources, outline, nil_reads.columns);
  for (const std::string& name : nil_reads.globals) {
    if (outline.assigned.contains(name) || outline.functions.contains(name)) continue;
    misfits.emplace_back(fmt::format("its script reads the variable {}, which is never set", name));
  }
  return misfits;
}

}  // namespace rowcall::lua
