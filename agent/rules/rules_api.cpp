#include <fmt/core.h>

#include <algorithm>

#include "agent/http/context.hpp"
#include "agent/rules/rule_sources.hpp"
#include "core/text.hpp"
#include "cursor/lookup/rows.hpp"
#include "sinks/lua/rules.hpp"
#include "sinks/writing/destination.hpp"

namespace rowcall::http {
namespace {

// Gives what `work` gives as JSON, and turns what it throws into a refusal.
Response in_turn(const std::function<Json()>& work) {
  const DatabaseTurn turn("the rules editor");
  try {
    return json_response(work());
  } catch (const Refusal&) {
    throw;
  } catch (const pg::Failure& failure) {
    return error_response(502, Error(failure.reveal(), failure.hint()));
  } catch (const Error& failure) {
    return error_response(422, Error(failure.reveal(), failure.hint()));
  }
}

const lua::RulesTable& rules_table(const Context& context, const std::string& job, const std::string& name) {
  const SinkConfig* sink = context.job(job)->find_sink(name);
  if (const lua::RulesTable* table = sink != nullptr ? lua::rules_table_of(*sink) : nullptr) return *table;
  throw Refusal(404, fmt::format(R"(job "{}" has no sink "{}" with a rules_table)", job, name));
}

const lua::RulesTable& rules_table(const Context& context, const Json& body) {
  return rules_table(context, required_text(body, "job"), required_text(body, "sink"));
}

Json list_json(const std::vector<std::string>& names) {
  return Json::Array(names.begin(), names.end());
}

Json warnings_json(const lua::Rule& rule, const std::vector<lua::RuleSource>& sources) {
  Json::Array warnings;
  for (const Error& misfit : lua::misfits_of(rule, sources)) {
    warnings.emplace_back(Json::Object{{"message", misfit.what()},
                                       {"hint", misfit.hint().empty() ? Json() : Json(misfit.hint())}});
  }
  return warnings;
}

// Adds the rule's warnings to an answer, if it has any.
Json with_warnings(Json::Object answer, const Context& context, const lua::RulesTable& table,
                   const lua::Rule& rule) {
  const Json warnings = warnings_json(rule, rule_sources(*context.config, table, {rule}));
  if (!warnings.items().empty()) answer.emplace_back("warnings", warnings);
  return answer;
}

Json rule_json(const lua::Rule& rule, const std::vector<lua::RuleSource>& sources) {
  Json fault;
  try {
    rule.validate();
  } catch (const Error& failure) {
    fault = failure.reveal();
  }
  return Json::Object{{"name", rule.name},
                      {"source_table", rule.source_table},
                      {"script", rule.script},
                      {"version", rule.version},
                      {"enabled", rule.enabled},
                      {"trigger_cols", list_json(rule.trigger_cols)},
                      {"on_events", list_json(rule.on_events)},
                      {"revision", rule.revision()},
                      {"fault", fault},
                      {"warnings", warnings_json(rule, sources)}};
}

// Null if it is left out.
Json member(const Json& object, const std::string& name, Json::Type type) {
  const Json* value = object.find(name);
  if (value == nullptr) return {};
  if (value->type() == type) return *value;
  throw Refusal(400, fmt::format("\"{}\" must be a JSON {}", name, name_of(type)));
}

std::vector<std::string> names_in(const Json& object, const std::string& name) {
  std::vector<std::string> names;
  const Json list = member(object, name, Json::Type::array);
  if (list.is_null()) return names;
  for (const Json& item : list.items()) {
    if (item.type() != Json::Type::string) throw Refusal(400, fmt::format("\"{}\" must hold strings", name));
    names.push_back(item.as_string());
  }
  return names;
}

lua::Rule rule_from(const Json& body) {
  return {.name = optional_text(body, "name").value_or(""),
          .source_table = required_text(body, "source_table"),
          .script = required_text(body, "script"),
          .version = member(body, "version", Json::Type::number).as_int().value_or(0),
          .enabled = member(body, "enabled", Json::Type::boolean) != Json(false),
          .trigger_cols = names_in(body, "trigger_cols"),
          .on_events = names_in(body, "on_events")};
}

// Sample rows travel as text, since a browser would round their numbers. Null for a blank one.
Json row_in(const Json& body, const std::string& name) {
  const std::string text = optional_text(body, name).value_or("");
  if (is_blank(text)) return {};
  try {
    Json row = Json::parse(text);
    if (row.type() != Json::Type::object) throw Error("it must be a JSON object");
    return row;
  } catch (const Error& failure) {
    throw Error(fmt::format("{}: {}", name, failure.what()));
  }
}

void log_change(const Json& body, std::string_view done) {
  log::write(log::Level::info, {required_text(body, "job"), required_text(body, "sink")},
             fmt::format("rule {} {} from the console", Json(required_text(body, "name")).dump(), done));
}

}  // namespace

Response get_rules(const Context& context, const Request& request) {
  const std::string job = request.parameter("job").value_or("");
  const std::string sink = request.parameter("sink").value_or("");
  const auto& table = rules_table(context, job, sink);
  return in_turn([&]() -> Json {
    pg::Connection connection(table.database());
    std::vector<lua::Rule> rules;
    try {
      rules = table.list(connection);
    } catch (const pg::Failure& failure) {
      if (!failure.is(pg::Cause::missing_table)) throw;
      throw Error(fmt::format("the rules table {} does not exist", table.name().text()), table.ddl());
    }
    const auto sources = rule_sources(*context.config, table, rules);
    Json::Array list;
    for (const lua::Rule& rule : rules) list.push_back(rule_json(rule, sources));
    return list;
  });
}

Response get_sample_row(const Context& context, const Request& request) {
  const auto job = context.job(request.parameter("job").value_or(""));
  const std::string name = request.parameter("table").value_or("");
  const std::optional<TableSpec> table = find_table(job->tables, name);
  const std::optional<pg::Database>& database = job->database;
  if (!table || !database) throw Refusal(404, fmt::format(R"(job "{}" has no table "{}")", job->name, name));
  return in_turn([&]() -> Json {
    pg::Connection connection(*database);
    const auto row = newest_row(connection, *table, describe_table(connection, *table));
    if (!row) throw Error(fmt::format("{} has no row to try it on", name), "type one in");
    return Json::Object{{"row", *row}};
  });
}

Response post_save_rule(const Context& context, const Request& request) {
  const Json body = request.read_object();
  const auto& table = rules_table(context, body);
  return in_turn([&]() -> Json {
    pg::Connection connection(table.database());
    const lua::Rule rule = rule_from(body);
    const std::int64_t version = table.save(connection, rule, optional_text(body, "revision"));
    log_change(body, "saved");
    return with_warnings({{"version", version}}, context, table, rule);
  });
}

Response post_delete_rule(const Context& context, const Request& request) {
  const Json body = request.read_object();
  const auto& table = rules_table(context, body);
  return in_turn([&]() -> Json {
    pg::Connection connection(table.database());
    const std::string name = required_text(body, "name");
    const auto version = member(body, "version", Json::Type::number).as_int();
    if (!table.remove(connection, {name, version, optional_text(body, "revision")}))
      throw Refusal(404, fmt::format("there is no rule {}", Json(name).dump()));
    log_change(body, "deleted");
    return Json::Object{{"deleted", name}};
  });
}

Response post_try_rule(const Context& context, const Request& request) {
  const Json body = request.read_object();
  const auto& table = rules_table(context, body);
  return in_turn([&]() -> Json {
    const lua::Sample sample{row_in(body, "row"), row_in(body, "prev"),
                             optional_text(body, "event").value_or("")};
    if (sample.row.is_null()) throw Error("there is no sample row to try the rule on");
    lua::Rule rule = rule_from(body);
    const Json result = lua::try_rule(rule, sample);
    if (const Json* error = result.find("error")) throw Error(error->as_string());
    Json::Object answer{{"operations", result.find("operations")->dump()}};
    if (const auto why = lua::why_passed_over(rule, sample)) answer.emplace_back("passed_over", *why);
    // A rule may be tried before it has a name, and while it is off.
    rule.name = "trial";
    rule.enabled = true;
    return with_warnings(std::move(answer), context, table, rule);
  });
}

}  // namespace rowcall::http
