#include <fmt/core.h>

#include "agent/commands/state_options.hpp"
#include "agent/pipeline/intake.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/lookup/rows.hpp"

namespace rowcall {
namespace {

// A member is named as in the row's JSON, or quoted as in SQL.
Json with_unquoted_names(const Json& key, const TableShape& shape) {
  Json::Object members;
  for (const Column& column : shape.key) {
    const Json* value = key.find(column.name.name());
    if (value == nullptr) value = key.find(column.name.quoted());
    if (value != nullptr) members.emplace_back(column.name.name(), *value);
  }
  return members;
}

// The key may also be given as `trigger.record_id` has it: one value, or an array of several.
Json key_from(const std::string& text, const TableShape& shape) {
  Json key;
  try {
    key = Json::parse(text);
  } catch (const Error& failure) {
    throw ExitError(Exit::usage, fmt::format("--key: {}", failure.what()),
                    R"(write it as --key '{"id": 7}')");
  }
  if (key.type() == Json::Type::object) return with_unquoted_names(key, shape);
  const Json::Array values = key.type() == Json::Type::array ? key.items() : Json::Array(1, key);
  Json::Object members;
  for (std::size_t index = 0; index < values.size() && values.size() == shape.key.size(); ++index) {
    members.emplace_back(shape.key[index].name.name(), values[index]);
  }
  return members;
}

// The same key is another row in each of a pattern's tables, so the first of them is no safe guess.
TableSpec only_match(const JobConfig& job, const TableSpec& pattern, pg::Connection& connection) {
  const auto matches = chosen_tables(job, present_tables(connection, job.tables), pattern.text());
  if (matches.size() == 1) return matches[0];
  if (matches.empty()) throw Error(fmt::format("no table matches {}", pattern.text()));
  throw ExitError(Exit::usage, fmt::format("{} matches {} tables", pattern.text(), matches.size()),
                  fmt::format("say which one, as in --table {}", matches[0].name.text()));
}

Submission for_key(const JobConfig& job, const TableSpec& chosen, const std::string& key) {
  pg::Connection connection(*job.database);
  const TableSpec table = chosen.pattern ? only_match(job, chosen, connection) : chosen;
  const TableShape shape = describe_table(connection, table);
  std::optional<FoundRow> found = find_row(connection, table, shape, key_from(key, shape));
  if (!found) throw Error(fmt::format("{} has no row with the key {}", table.name.text(), key));
  return {.origin = origin_of(table, shape), .row = std::move(found->row), .exact = std::move(found->exact)};
}

}  // namespace

Exit fire_command(const Arguments& arguments) {
  const std::optional<Json> row = object_option(arguments, "row");
  const Config config = arguments.config(row ? Secrets::unused : Secrets::required);
  const auto job = job_named(config, arguments.operands[0]);
  const std::optional<TableSpec> table = chosen_table(*job, arguments.value("table"));
  if (!row && !table) {
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no table to look a key up in", job->name),
                    "give --row");
  }

  const auto store = state::Store::open_configured(config);
  const state::SavedJob saved = store->known_job(*job);
  const auto job_store = store->open_job(saved.id, state::Store::Role::guest);
  const Submission submission =
      row ? Submission{.origin = last_seen_origin(*job_store, saved, table ? &*table : nullptr),
                       .row = row->dump()}
          : for_key(*job, *table, *arguments.value("key"));
  fmt::print("{}\n", submit(*job_store, *job, submission).text());
  if (const auto awaited = what_runs_await(config, *store, *job, saved))
    log::write(log::Level::info, {job->name}, "the run is queued, and waits " + *awaited);
  return Exit::ok;
}

}  // namespace rowcall
