#include <fmt/core.h>

#include <algorithm>

#include "agent/http/context.hpp"
#include "agent/rules/rule_samples.hpp"
#include "agent/rules/rule_sources.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/lua/trial.hpp"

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

Json warnings_json(const std::vector<Error>& misfits) {
  Json::Array warnings;
  for (const Error& misfit : misfits) {
    warnings.emplace_back(Json::Object{{"message", misfit.what()},
                                       {"hint", misfit.hint().empty() ? Json() : Json(misfit.hint())}});
  }
  return warnings;
}

// Adds the rule's warnings to an answer, if it has any.
Json with_warnings(Json::Object answer, const Context& context, const lua::RulesTable& table,
                   const lua::Rule& rule, const lua::Trial& trial = {}) {
  pg::Connection connection(table.database());
  const Json warnings =
      warnings_json(warnings_of(rule, rule_sources(*context.config, table, {rule}), connection, trial));
  if (!warnings.items().empty()) answer.emplace_back("warnings", warnings);
  return answer;
}

Json rule_json(const lua::Rule& rule, const std::vector<Error>& warnings) {
  Json fault;
  try {
    rule.validate();
  } catch (const Error& failure) {
    fault = lua::with_hint(failure).reveal();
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
                      {"warnings", warnings_json(warnings)}};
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

// A script that has failed may have stumbled over one of these.
std::string unknown_columns_hint(const lua::Trial& trial, const lua::Sample& sample) {
  std::vector<std::string> names;
  for (const std::string& name : trial.nil_reads.columns) {
    if (sample.row.find(name) == nullptr) names.push_back(name);
  }
  return names.empty() ? "" : fmt::format("the sample has no column {}", quoted_list(names));
}

// Has every job forget the `state` that it keeps under a rule's name, unless a rule has that name.
void drop_state_if_unused(const Context& context, const lua::RulesTable& table, pg::Connection& connection,
                          const std::string& name) {
  if (std::ranges::count(table.list(connection), name, &lua::Rule::name) > 0) return;
  for (const auto& job : context.config->jobs) {
    for (const auto& sink : job->sinks) {
      if (runs_rules_of(*sink, table))
        context.writer.commands().renew_memory(job->name, sink->name, lua::generation_key(name));
    }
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
      table.refuse_if_unprepared(connection, failure);
      throw;
    }
    const auto sources = rule_sources(*context.config, table, rules);
    Json::Array list;
    for (const lua::Rule& rule : rules)
      list.push_back(rule_json(rule, warnings_of(rule, sources, connection)));
    return list;
  });
}

Response get_sample_row(const Context& context, const Request& request) {
  const auto job = context.job(request.parameter("job").value_or(""));
  const std::string name = request.parameter("table").value_or("");
  // The editor of one job's sink shows the rules of all the jobs that share its table.
  std::vector<const JobConfig*> jobs{job.get()};
  for (const auto& other : context.config->jobs) {
    const auto shares_rules = [&](const auto& sink) {
      const lua::RulesTable* table = lua::rules_table_of(*sink);
      return table != nullptr && runs_rules_of(*other, *table);
    };
    if (other != job && context.covers(other->name) && std::ranges::any_of(job->sinks, shares_rules))
      jobs.push_back(other.get());
  }
  if (std::ranges::none_of(jobs, [&](const JobConfig* each) { return reads_table_of(*each, name); }))
    throw Refusal(404, fmt::format(R"(job "{}" has no table "{}")", job->name, name));
  return in_turn([&]() -> Json { return Json::Object{{"row", sample_row(jobs, name)}}; });
}

Response post_save_rule(const Context& context, const Request& request) {
  const Json body = request.read_object();
  const auto& table = rules_table(context, body);
  return in_turn([&]() -> Json {
    pg::Connection connection(table.database());
    const lua::Rule rule = rule_from(body);
    if (rule.version == 0) drop_state_if_unused(context, table, connection, rule.name);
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
    drop_state_if_unused(context, table, connection, name);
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
    const lua::Trial trial = lua::try_rule(rule, sample);
    if (trial.error) throw Error(*trial.error, unknown_columns_hint(trial, sample));
    Json::Object answer{{"operations", Json(trial.operations).dump()}};
    if (const auto why = lua::why_passed_over(rule, sample)) answer.emplace_back("passed_over", *why);
    // A rule may be tried before it has a name, and while it is off.
    rule.name = "trial";
    rule.enabled = true;
    return with_warnings(std::move(answer), context, table, rule, trial);
  });
}

}  // namespace rowcall::http
