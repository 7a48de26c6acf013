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
      {"column", text(),
       "A date or timestamp. A date counts from midnight; NULL and infinity plan nothing.", required},
      {"offset", quantity(),
       "Added to it. `d` and `w` are calendar days in the zone; `h`, `m` and `s` are elapsed time. Default: "
       "`0`."},
      {"at", text(),
       "A time of day, on the day that the offset leads to. Default: the column's own time."},
      {"at_column", text(),
       "A column that gives [the time of day](timing.md#the-time-of-day-in-a-column). Where it is NULL or "
       "empty, `at` applies."},
      {"timezone", text(), "The zone of those days and times. Default: the job's."},
      {"if_past", choice({"run", "skip"}),
       "A time that has passed when the event happens runs at once, or with `\"skip\"` not at all.", by_default("run")},
      {"existing", flag(),
       "Also plan for the rows that are there at the first poll. Needs `\"insert\"` in `events`."}});
}

}  // namespace

const SettingKeys& agent_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"state", state_form(),
       "The path of the state file, or `{ database = \"NAME\", schema = \"rowcall\" }` for [a state in "
       "PostgreSQL](high-availability.md). Default: the main file's name with `.db`, in `$STATE_DIRECTORY`, "
       "else in `/var/lib/rowcall`."},
      {"require_state", flag(),
       "A missing state is an error, and not a new start. Set it in [containers](operations.md#containers)."},
      {"include", one_or_more(text()),
       "More files, as names or patterns: `\"jobs.d/*.toml\"`. A database, job or sink may be defined only "
       "once in all the files."},
      {"reload", choice({"on-signal", "on-change"}),
       "With `\"on-change\"`, the service also reloads a second or two after its files, scripts or secrets "
       "change.", by_default("on-signal")},
      {"secrets", text(), "The folder of secret files. Default: `secrets/` beside the main file."},
      {"retention", quantity(),
       "How long finished runs, and the state of a removed job or sink, are kept. It never deletes an "
       "undelivered event.", by_default("7d")},
      {"history", quantity(),
       "The most that [finished runs](history.md) take in the state; the oldest go first. `0` keeps none.", by_default("256MB")},
      {"alerts", one_or_more(text()), "The sinks that get [alerts](monitoring.md#alerts)."},
      {"log_level", choice({"debug", "info", "warn", "error"}),
       "The least that is logged: `\"debug\"`, `\"info\"`, `\"warn\"` or `\"error\"`.", by_default("info")},
      {"log_format", choice({"text", "json"}),
       "With `\"json\"`, one object a line, with `time`, `level`, `job`, `sink`, `message` and `hint`. In "
       "the journal, both formats leave the time out.", by_default("text")},
      {"listen", either({text(), integer(1, 65535)}),
       "The address for metrics, health, webhooks and the console: `\"127.0.0.1:9464\"`, `\"[::1]:9464\"`, "
       "a bare port for loopback, or `\":9464\"` for every IPv4 interface. Default: off."},
      {"token", secret(),
       "Turns on the [console](console.md) and its API, and guards them. Needs `listen`. Default: off."},
      {"read_token", secret(),
       "Gives [read-only access](console.md#read-only-access) to them. Needs `listen`. Default: off."}};
  return keys;
}

const SettingKeys& database_keys() {
  using namespace forms;
  static const SettingKeys keys{
      {"connection", secret(),
       "A [connection string](connections.md). `\"\"` leaves everything to the `PG*` variables.", required},
      {"password", secret(), "A [secret](#secrets), in place of any password in `connection`."},
      {"timeout", quantity(),
       "The limit for each statement, and for connecting to one address, also when the network goes silent.", by_default(format_duration(pg::Database().timeout))}};
  return keys;
}

const SettingKeys& job_keys() {
  using namespace forms;
  static const SettingForm names = one_or_more(text());
  static const SettingKeys keys{
      {"database", text(),
       "A name from `[databases]`. Default: the only one, or the only one beside the state's."},
      {"table", tables_form(),
       "`name` or `schema.name` of a table or view, or [a pattern or a list](tables.md). A job with "
       "`schedule` or `webhook_token` may do without. Required."},
      {"exclude_tables", names,
       "Names or patterns that the patterns in `table` [leave out](tables.md#tables-to-leave-out)."},
      {"capture", choice({"poll", "trigger"}),
       "With `\"trigger\"`, a trigger logs [every single change](capture.md), and no cursor is needed.",
       by_default("poll")},
      {"cursor", text(),
       "A column whose value rises: integer, numeric, timestamp, date or text. Without one, the table needs "
       "a key."},
      {"key", names, "The columns that identify a row. Default: the primary key."},
      {"columns", names,
       "The columns to read beside cursor and key. List also those that `changed`, `entity` and `due` name. "
       "Default: all."},
      {"exclude_columns", names,
       "Columns that are [never read, stored or sent](tables.md#columns-to-keep-out)."},
      {"where", text(),
       "An SQL condition that picks the rows to watch. It runs as written, read-only and in UTC."},
      {"start", quantity(),
       "At the first poll, `\"now\"` fires for no existing row and `\"beginning\"` for all. A cursor value "
       "(number, string or TOML date-time) fires for the rows above it. Default: `\"now\"`."},
      {"lookback", quantity(),
       "How long before its transaction a row's cursor value may have been "
       "[generated](guarantees.md#rows-that-are-late). It never delays a row.",
       by_default(format_duration(table_defaults().lookback))},
      {"related", map_of(text()),
       "Named queries for [data from other tables](related.md), each as `related.NAME`."},
      {"allow_row_security", flag(),
       "Accept a table whose policies hide rows from the role, also in `related`."},
      {"timezone", text(),
       "The zone of `schedule`, of `due`, and of columns that have none. Default: the database server's, or "
       "else the host's."},

      {"enabled", flag(), "`false` is the same as paused. Default: `true`."},
      {"interval", quantity(), "Time between polls.", by_default("60s")},
      {"schedule", text(), "A [crontab line](timing.md#schedules), in place of `interval`."},
      {"wake_on", text(),
       "A channel whose `NOTIFY` starts a poll at once; `rowcall init --trigger` prints a trigger for it."},
      {"max_rows_per_poll", integer(1),
       "Limits the rows or changes that one poll finds, whether or not they fire. Default: no limit."},
      {"max_backlog", quantity(),
       "Polling [waits](delivery.md#the-backlog) while this much is undelivered, not counting timers.", by_default("1GB")},
      {"max_lag", quantity(),
       "The job is [unwell](monitoring.md#problems) while it is further behind than this. Default: off."},
      {"webhook_token", secret(),
       "The bearer token for [inbound webhooks](console.md#inbound-webhooks). Needs `listen`. Default: off."},

      {"sinks", names, "Names from `[sinks]`.", required},
      {"events", one_or_more(event_form()),
       "Any of `\"insert\"`, [`\"update\"`, `\"delete\"`](changes.md) and `\"import\"`. `\"*\"` is the "
       "first three, and `\"create\"` is `\"insert\"`.", by_default("insert")},
      {"changed", names, "An update fires only if one of these columns changed. Default: any column."},
      {"ignore", names, "An update of these columns alone fires nothing. Default: the cursor."},
      {"sweep", either({quantity(), flag()}),
       "How often a table with a cursor is [swept](guarantees.md#sweeps). Default: soon after a write."},
      {"sweep_rows", either({integer(1), choice({"all"})}),
       "What the sweeps of [a job that watches only "
       "inserts](guarantees.md#in-a-job-that-watches-only-inserts) cover. Default: the whole table."},
      {"when", text(),
       "A [JSONata](expressions.md) condition. An error in it makes a failed run, and `rowcall retry` "
       "evaluates it again."},
      {"entity", names,
       "The columns that group events for order, `debounce`, `replace_pending` and Lua state. Default: the "
       "key."},
      {"import_threshold", integer(1),
       "A poll that finds more changes gives one [import](timing.md#imports) instead. Needs `\"import\"` in "
       "`events`. Default: off."},

      {"debounce", quantity(),
       "Changes to one entity merge until it has been quiet this long. Default: off."},
      {"debounce_max", quantity(), "The longest that they merge, however busy the entity is.", by_default("10s")},
      {"delay", quantity(),
       "Run this long after the event was found, or its debounce ended. Not with `due`."},
      {"due", due_form(), "Run at a time that a column gives."},
      {"replace_pending", flag(),
       "An event that fires, or the row's deletion, cancels the entity's runs that are not yet due. Needs "
       "`delay` or `due`."},
      {"recheck", flag(),
       "Read the row again before each try, and skip the run if the row is gone or fails `where` or `when`."}};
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
