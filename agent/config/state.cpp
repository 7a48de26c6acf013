#include "agent/config/state.hpp"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdlib>

#include "core/pg/login.hpp"
#include "core/settings/connection_like.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

constexpr const char* state_forms =
    R"(write state = "/var/lib/rowcall/rowcall.db", or state = { database = "NAME" } for one of [databases])";

pg::Identifier parse_state_schema(const std::string& text) {
  pg::Identifier schema = pg::Identifier::parse(text);
  if (schema.name().starts_with("pg_") || schema.name() == "information_schema" ||
      schema.name() == "public") {
    throw Error(fmt::format("{} cannot hold the state, which needs a schema of its own", schema.text()),
                R"(leave it out for "rowcall")");
  }
  return schema;
}

// A container's own files go with it, and its successor could not tell that from a first start.
bool goes_with_the_container(std::filesystem::path file) {
  if (std::getenv("ROWCALL_CONTAINER") == nullptr) return false;
  struct stat root {};
  struct stat nearest {};
  while (::stat(file.c_str(), &nearest) != 0 && file.has_relative_path()) file = file.parent_path();
  return ::stat("/", &root) == 0 && root.st_dev == nearest.st_dev;
}

void read_state_schema(Section state, Config& config) {
  state.require("database", "name a [databases.NAME] whose role may write");
  const pg::Database* found = database_for(state, config.databases);
  const auto schema = state.parsed("schema", parse_state_schema);
  state.refuse_unknown_keys();
  if (found == nullptr) return;
  pg::Database& database = config.databases[found - config.databases.data()];
  database.holds_state = true;
  if (database.connection.login) database.connection.login->keep_address();
  if (schema) config.state_schema = {database, *schema, state.table().place};
}

}  // namespace

std::filesystem::path default_state(const std::filesystem::path& config_file) {
  const char* variable = std::getenv("STATE_DIRECTORY");
  const std::string folders = variable != nullptr && *variable != '\0' ? variable : "/var/lib/rowcall";
  // systemd joins several folders with colons.
  return std::filesystem::absolute(folders.substr(0, folders.find(':'))) /
         config_file.filename().replace_extension(".db");
}

std::optional<std::string> name_of_state_database(Section& agent) {
  const Setting* state = agent.get("state");
  const Setting* name = state != nullptr ? state->find("database") : nullptr;
  return name != nullptr && name->is_string() ? std::optional(name->scalar.as_string()) : std::nullopt;
}

void read_state(Section& agent, Config& config) {
  const Setting* value = agent.get("state");
  if (value != nullptr && value->type == Setting::Type::table) {
    read_state_schema(agent.nested(*value).value(), config);
  } else if (value != nullptr && value->is_string() && is_connection_like(value->scalar.as_string())) {
    agent.error("state", "state must be a path or name a database, not a URL or a connection string",
                state_forms);
  } else if (value == nullptr || !agent.lacks_a_var(*value)) {
    config.state = agent.path("state").value_or(default_state(config.file));
    if (!agent.has("require_state")) config.require_state = goes_with_the_container(config.state);
  }
}

void refuse_jobs_on_state(const Config& config, Problems& problems) {
  if (!config.state_schema) return;
  const StateSchema& state = *config.state_schema;
  const auto is_of_state = [&](const TableSpec& table) {
    return table.pattern ? table.pattern->matches({state.schema, pg::Identifier::parse("state_format")})
                         : table.name.schema == state.schema;
  };
  for (const auto& job : config.jobs) {
    if (!job->database || job->database->name != state.database.name ||
        std::ranges::none_of(job->tables, is_of_state))
      continue;
    problems.error(
        job->written.place_of("table"),
        fmt::format("job \"{}\": it would watch the agent's own state, in {}", job->name, state.text()),
        "narrow `table`, or give the state another schema or database");
  }
}

}  // namespace rowcall
