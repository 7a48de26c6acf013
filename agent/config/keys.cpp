#include "agent/config/keys.hpp"

#include "core/settings/units.hpp"
#include "cursor/catalog/table_spec.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

// Tables are easier to read with a key to a line.
// clang-format off

SettingForm event_form() {
  std::vector<std::string> names = event_names();
  names.insert(names.end(), {"*", "create"});
  return forms::choice(std::move(names));
}

// `init` and `tail` read a table without a configuration, so a TableSpec and a pg::Database have their own
// defaults, and the keys take them from there.
TableSpec table_defaults() {
  return {.name = pg::QualifiedName::parse("unnamed")};
}

SettingForm state_form() {
  using namespace forms;
  return either({text(), table({
      {"database", text(), "The name in [databases] whose role may write the state.", required},
      {"schema", text(), "The schema that holds the state.", by_default("rowcall")}})});
}

SettingForm tables_form() {
  using namespace forms;
  return one_or_more(either({text(), table({
      {"name", text(), "The table, view or pattern.", required},
      {"cursor", text(), "This table's cursor, in place of the job's."},
      {"key", one_or_more(text()), "This table's key, in place of the job's."},
      {"where", text(), "This table's SQL condition, in place of the job's."}})}));
}

SettingForm due_form() {
  using namespace forms;
  return table({
      {"column", text(), "The date or timestamp column to count from.", required},
      {"offset", quantity(), "Added to it, such as \"-1d\"."},
      {"at", text(), "A time of day, such as \"10:00\"."},
      {"at_column", text(), "A column that gives the time of day."},
      {"timezone", text(), "The zone of those days and times. Default: the job's."},
      {"if_past", choice({"run", "skip"}), "What happens to a time that has passed.", by_default("run")},
      {"existing", flag(), "Also plan runs for the rows that are there at the first poll."}});
}

}  // namespace

const SettingKeys& agent_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"state", state_form(), "The path of the state file, or the database that holds a shared state."},
      {"require_state", flag(), "Fail if there is no state, instead of starting anew."},
      {"include", one_or_more(text()), "More files, as names or patterns such as \"jobs.d/*.toml\"."},
      {"reload", choice({"on-signal", "on-change"}), "Reload only at SIGHUP, or also when the files change.", by_default("on-signal")},
      {"secrets", text(), "The folder of secret files. Default: secrets/ beside the main file."},
      {"retention", quantity(), "How long finished runs and removed jobs are kept.", by_default("7d")},
      {"history", quantity(), "The most space that finished runs take.", by_default("256MB")},
      {"alerts", one_or_more(text()), "The sinks that hear when a job becomes unwell or recovers."},
      {"log_level", choice({"debug", "info", "warn", "error"}), "", by_default("info")},
      {"log_format", choice({"text", "json"}), "", by_default("text")},
      {"listen", either({text(), integer(1, 65535)}), "The address for metrics, webhooks and the console."},
      {"token", secret(), "Turns the console and its API on, and guards them."},
      {"read_token", secret(), "Opens the console without its buttons, row data or rules."}};
  return keys;
}

const SettingKeys& database_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"connection", secret(), "A libpq, URI, JDBC or Npgsql connection string.", required},
      {"password", secret(), "The password, in place of any in the connection string."},
      {"timeout", quantity(), "The limit for each statement, and for connecting.", by_default(format_duration(pg::Database().timeout))}};
  return keys;
}

const SettingKeys& job_keys() {
  using namespace forms;
  static const SettingForm names = one_or_more(text());
  static const SettingKeys keys{
      {"database", text(), "A name in [databases]. Default: the only one."},
      {"table", tables_form(), "The table, view or pattern to watch, or a list of them."},
      {"exclude_tables", names, "Names or patterns of tables that the patterns in table leave out."},
      {"capture", choice({"poll", "trigger"}), "How changes are found. A trigger logs each one; see `rowcall capture`.",
       by_default("poll")},
      {"cursor", text(), "A column whose value rises with each new row. Without one, every poll compares all keys."},
      {"key", names, "The columns that identify a row. Default: the primary key."},
      {"columns", names, "The columns to read. Default: all."},
      {"exclude_columns", names, "Columns that are never read, stored or sent."},
      {"where", text(), "An SQL condition that picks the rows to watch."},
      {"start", quantity(), "\"now\" (the default), \"beginning\", or a cursor value to start after."},
      {"lookback", quantity(), "Covers cursor values drawn before their transaction begins.",
       by_default(format_duration(table_defaults().lookback))},
      {"related", map_of(text()), "Named queries, whose rows the sinks find in $Related."},
      {"allow_row_security", flag(), "Accept a table whose policies hide rows from the role."},
      {"timezone", text(), "The zone of schedule, of due, and of columns that have none."},

      {"enabled", flag(), "false is the same as paused."},
      {"interval", quantity(), "The time between polls.", by_default("60s")},
      {"schedule", text(), "A crontab line, in place of interval. A job without a table fires at each tick."},
      {"wake_on", text(), "A channel whose NOTIFY starts a poll at once."},
      {"max_rows_per_poll", integer(1), "Paces the job. Default: no limit."},
      {"max_backlog", quantity(), "Polling waits while this much is undelivered.", by_default("1GB")},
      {"webhook_token", secret(), "The bearer token that lets POST /jobs/NAME/fire start a run."},

      {"sinks", names, "The names in [sinks] that get each event.", required},
      {"events", one_or_more(event_form()),
       "What fires.", by_default("insert")},
      {"changed", names, "An update fires only if one of these columns changed."},
      {"ignore", names, "An update of these columns alone fires nothing. Default: the cursor."},
      {"sweep", either({quantity(), flag()}), "How often to look for what the cursor cannot find. Default: soon after a write, and at least every 5 minutes."},
      {"sweep_rows", either({integer(1), choice({"all"})}), "Limits a sweep for inserts to this many of the newest rows. Default: the whole table."},
      {"when", text(), "A JSONata condition that an event must meet."},
      {"entity", names, "The columns that group events for order and debounce. Default: the key."},
      {"import_threshold", integer(1), "A poll with more changes than this gives one import event instead."},

      {"debounce", quantity(), "Changes to one entity merge until it has been quiet this long."},
      {"debounce_max", quantity(), "The longest that changes merge.", by_default("10s")},
      {"delay", quantity(), "Run this long after the event."},
      {"due", due_form(), "Run at a time that a column gives."},
      {"replace_pending", flag(), "A new event cancels the entity's runs that are not yet due."},
      {"recheck", flag(), "Read the row again just before the run, and skip the run if it no longer applies."}};
  return keys;
}

const SettingKeys& var_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"env", text(), "The environment variable that holds the value.", required},
      {"default", anything(), "The value if the variable is not set. It also gives the type."}};
  return keys;
}

// clang-format on

Json config_schema() {
  using namespace forms;
  const auto named = [](const char* description, const Json& each) {
    return Json(
        Json::Object{{"description", description}, {"type", "object"}, {"additionalProperties", each}});
  };
  const SettingForm var = either({quantity(), flag(), list_of(anything()), table(var_keys())});
  Json::Object agent = table(agent_keys()).json_schema().members();
  agent.emplace_back("description", "Settings of the whole agent. Only in the main file.");
  const Json::Object groups{
      {"agent", Json(std::move(agent))},
      {"vars", named("Values that expressions read as $Vars.NAME.", var.json_schema())},
      {"databases", named("Connections to PostgreSQL.", table(database_keys()).json_schema())},
      {"jobs", named("What to watch, and when it fires.", table(job_keys()).json_schema())},
      {"sinks", named("Where events go.", sink_schema())}};
  return Json::Object{{"$schema", "http://json-schema.org/draft-07/schema#"},
                      {"title", "rowcall configuration"},
                      {"type", "object"},
                      {"properties", Json(groups)},
                      {"additionalProperties", false}};
}

}  // namespace rowcall
