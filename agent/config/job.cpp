#include "agent/config/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "agent/config/keys.hpp"
#include "agent/config/named_columns.hpp"
#include "agent/config/tables.hpp"
#include "core/pg/name_hints.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "core/zones/zone.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

void read_database(Section& section, const Config& config, JobConfig& job) {
  const pg::Database* database = section.has("database") ? database_for(section, config.databases)
                                                         : pg::default_database(config.databases);
  if (database != nullptr) job.database = *database;
  if (job.database || section.has("database") || !section.has("table") || !section.has_read_all_files())
    return;
  if (config.databases.empty()) {
    section.error("database", "no database is defined", "add [databases.NAME] with a connection");
  } else {
    section.require("database", "there are several, so name " + quoted_list(names_in(config.databases)));
  }
}

void read_sinks(Section& section, const Config& config, JobConfig& job) {
  section.require("sinks", R"(say where its events go, as in sinks = ["NAME"])");
  for (const auto& name : read_names(section, "sinks").value_or(std::vector<std::string>())) {
    if (auto sink = config.sink_for(section, "sinks", name)) job.sinks.push_back(std::move(sink));
  }
}

// False if the list is wrong, so that nothing more is concluded from it.
bool read_events(Section& section, JobConfig& job) {
  const auto names = read_names(section, "events");
  if (!names) return false;
  bool understood = true;
  job.events.clear();
  for (const auto& name : *names) {
    if (name == "*") {
      job.events.insert({EventKind::insert, EventKind::update, EventKind::remove});
    } else if (const auto kind = event_named(name)) {
      job.events.insert(*kind);
    } else {
      const std::vector<std::string> known = event_names();
      const std::string nearest = did_you_mean(name, known);
      section.error("events", fmt::format("unknown event \"{}\"", name),
                    nearest.empty() ? "the events are " + quoted_list(known, "and") : nearest);
      understood = false;
    }
  }
  return understood;
}

std::string read_timezone(Section& section) {
  const auto checked = [](const std::string& name) {
    if (name.empty()) throw Error("the name is empty");
    Zone::require_name(name);
    return name;
  };
  return section.parsed("timezone", checked).value_or("");
}

std::optional<DueRule> read_due(Section& job) {
  auto section = job.nested("due");
  if (!section) return std::nullopt;
  DueRule rule;
  section->require("column", R"(write due = { column = "starts_at", offset = "-1d" })");
  const auto column = section->parsed("column", pg::parse_field_name);
  if (const Setting* offset = section->get("offset")) {
    const auto span =
        section->attempt(*offset, [&] { return parse_calendar_span(offset->to_json().text()); });
    rule.offset_days = span.value_or(CalendarSpan()).days;
    rule.offset_time = span.value_or(CalendarSpan()).time;
  }
  rule.at = section->parsed("at", parse_time_of_day);
  rule.at_column = section->parsed("at_column", pg::parse_field_name);
  rule.timezone = read_timezone(*section);
  rule.skip_if_past = section->choice("if_past") == "skip";
  rule.existing = section->flag("existing").value_or(false);
  section->refuse_unknown_keys();
  if (!column) return std::nullopt;
  rule.column = *column;
  return rule;
}

void read_polling(Section& section, JobConfig& job) {
  job.enabled = section.flag("enabled").value_or(true);
  job.interval = section.duration("interval", Duration(1)).value_or(job.interval);
  job.schedule = section.parsed("schedule", Cron::parse);
  job.timezone = read_timezone(section);
  job.wake_on = section.parsed("wake_on", pg::Identifier::parse);
  job.max_rows_per_poll = section.integer("max_rows_per_poll");
  job.max_backlog = section.size("max_backlog").value_or(job.max_backlog);
  if (job.max_backlog == 0) section.error("max_backlog", "max_backlog must be above 0");
  job.max_lag = section.duration("max_lag", Duration(1));
  if (section.has("sweep") && !is_off(section, "sweep")) job.sweep = section.duration("sweep");
  job.import_threshold = section.integer("import_threshold");
  job.webhook_token = read_token(section, "webhook_token");
}

// An empty list is allowed: it makes a change of the cursor alone count.
std::optional<std::vector<std::string>> read_ignored(Section& section) {
  auto names = section.list("ignore");
  if (!names) return names;
  return section.attempt(*section.get("ignore"), [&] {
    for (std::string& name : *names) name = pg::parse_field_name(name);
    return *names;
  });
}

void read_firing(Section& section, JobConfig& job) {
  job.changed = read_field_names(section, "changed").value_or(job.changed);
  job.ignore = read_ignored(section);
  job.when = section.expression("when");
  job.entity = read_field_names(section, "entity").value_or(job.entity);
  job.debounce = section.duration("debounce", Duration(1));
  job.debounce_max = section.duration("debounce_max", Duration(1)).value_or(job.debounce_max);
  job.delay = section.duration("delay");
  job.due = read_due(section);
  job.replace_pending = section.flag("replace_pending").value_or(false);
  job.recheck = section.flag("recheck").value_or(false);
}

void refuse_without(Section& section, std::string_view key, std::string_view needed, std::string hint = {}) {
  if (section.has(key))
    section.error(key, fmt::format("{} has no effect without {}", key, needed), std::move(hint));
}

void check_tableless(Section& section, const JobConfig& job) {
  if (!section.has("schedule") && !section.has("webhook_token")) {
    section.require("table", "only a job with a schedule or a webhook_token can do without one");
    return;
  }
  for (const auto* key : {"cursor", "key", "columns", "exclude_columns", "exclude_tables", "where", "start",
                          "lookback", "interval", "max_rows_per_poll", "wake_on", "events", "changed",
                          "ignore", "sweep", "sweep_rows", "recheck", "import_threshold", "capture"}) {
    refuse_without(section, key, "a table");
  }
  if (!section.has("related")) refuse_without(section, "allow_row_security", "a table or related");
  if (job.due && job.due->existing) section.error("due", "due.existing has no effect without a table");
}

void read_related(Section& section, const Config& config, JobConfig& job) {
  job.related = read_related_queries(section);
  job.allow_row_security = job.tables.empty() ? section.flag("allow_row_security").value_or(false)
                                              : job.tables.front().allow_row_security;
  // A job with a table has been told so already.
  if (section.has("related") && !job.database && section.has_read_all_files() && !section.has("table") &&
      !section.has("database")) {
    section.error("related", "related needs a database",
                  config.databases.empty() ? "add [databases.NAME] with a connection"
                                           : "there are several, so name one in database");
  }
}

void refuse_own_use_of_related(const JobConfig& job, Problems& problems) {
  for (const NameUse& use : job.names) {
    if (!related_name_in(use.name)) continue;
    problems.error(use.place,
                   fmt::format("job \"{}\": $Related is read only once the job has fired", job.name),
                   "use it in a sink's `when` or templates; within a query, use a join");
  }
}

void check_events(Section& section, const JobConfig& job) {
  const auto wants = [&](EventKind kind) { return job.events.contains(kind); };
  if (!wants(EventKind::update)) {
    for (const auto* key : {"changed", "ignore"})
      refuse_without(section, key, "updates", R"(add "update" to events)");
  }
  if (!wants(EventKind::import) && section.has("import_threshold")) {
    section.error("import_threshold", R"(import_threshold needs "import" in events)",
                  "without that event, the rows of a bulk load would be dropped unseen");
  }
  if (wants(EventKind::import) && !section.has("import_threshold")) {
    section.error("events", R"(the event "import" never happens without import_threshold)",
                  "add import_threshold = 1000, for example");
  }
  if (job.due && job.due->existing && !wants(EventKind::insert)) {
    section.error("due", R"(due.existing needs "insert" in events)", "existing rows are planned as inserts");
  }
  if (job.events == std::set{EventKind::insert}) return;
  for (const auto& sink : job.sinks) {
    if (!sink->body_is_default) continue;
    section.error("events",
                  fmt::format("sink \"{}\" needs a body, since this job has more than inserts", sink->name),
                  R"(the bare row does not tell what happened to it; give the sink body = "{{ $Event }}")");
  }
}

void check_envelopes(Section& section, const JobConfig& job) {
  if (section.has("table") ? !job.events.contains(EventKind::import) : !section.has("schedule")) return;
  for (const auto& sink : job.sinks) {
    if (sink->envelope != Envelope::debezium) continue;
    section.error("sinks",
                  fmt::format("sink \"{}\" has Debezium's envelope, which has no form for {}", sink->name,
                              section.has("table") ? "an import" : "a schedule's tick"),
                  R"(give this job a sink with envelope = "cloudevents", or with a body)");
  }
}

void check_timing(Section& section, const JobConfig& job) {
  if (section.has("table") && section.has("schedule") && section.has("interval")) {
    section.error("schedule", "schedule and interval cannot be used together", "keep one of them");
  }
  if (section.has("delay") && section.has("due")) {
    section.error("due", "due and delay cannot be used together", "move the delay into due's offset");
  }
  if (job.replace_pending && !section.has("delay") && !section.has("due")) {
    refuse_without(section, "replace_pending", "delay or due");
  }
  if (!section.has("debounce")) refuse_without(section, "debounce_max", "debounce");
  if (job.debounce && *job.debounce > job.debounce_max) {
    section.warn(
        "debounce",
        fmt::format("debounce is cut short by debounce_max, which is {}", format_duration(job.debounce_max)),
        "set debounce_max above debounce");
  }
}

void check_is_read(Section& section, std::string_view key, const std::vector<std::string>& names,
                   const JobConfig& job) {
  for (const auto& name : names) {
    if (!job.tables.empty() && job.tables.front().excludes(name)) {
      section.error(key, fmt::format("{} names \"{}\", which is in exclude_columns", key, name),
                    "an excluded column is never read; take it out of one of them");
      continue;
    }
    const auto is_it = [&](const pg::Identifier& column) { return column.name() == name; };
    const auto reads_it = [&](const TableSpec& table) {
      return table.columns.empty() || std::any_of(table.columns.begin(), table.columns.end(), is_it) ||
             std::any_of(table.key.begin(), table.key.end(), is_it) || (table.cursor && is_it(*table.cursor));
    };
    if (std::all_of(job.tables.begin(), job.tables.end(), reads_it)) continue;
    section.error(key, fmt::format("{} names \"{}\", which is not among columns", key, name),
                  name.empty() ? ""
                               : fmt::format("add {} to columns",
                                             pg::as_toml_string(pg::Identifier::from_catalog(name).text())));
  }
}

}  // namespace

std::shared_ptr<SecretSource> read_token(Section& section, std::string_view key) {
  const Setting* written = section.get(key);
  if (written != nullptr && written->find("command") != nullptr) {
    section.error(key, fmt::format("{} cannot come from a command, which any request could then start", key),
                  "have the command write a file, which is read again when it has changed");
    return nullptr;
  }
  auto token = written != nullptr ? section.secret_source(*written) : nullptr;
  if (!token || token->last()->secret.hidden()) return token;
  const std::string text = token->last()->secret.reveal();
  if (!text.empty()) return SecretSource::fixed(Secret(text, true));
  section.error(key, fmt::format("{} is empty", key));
  return nullptr;
}

JobConfig read_job(const Setting& table, const Config& config, bool agent_listens, Reading& reading) {
  Section section(table, fmt::format("job \"{}\"", table.key), reading, &job_keys());
  JobConfig job{.name = table.key, .written = table};
  read_database(section, config, job);
  read_sinks(section, config, job);
  const bool events_understood = read_events(section, job);
  read_polling(section, job);
  read_firing(section, job);
  job.tables = read_tables(section, job);
  read_related(section, config, job);
  job.names = std::exchange(reading.names, {});
  refuse_own_use_of_related(job, reading.problems);
  tell_tables_of_columns(job, config);
  section.refuse_unknown_keys();

  if (!section.has("table")) {
    check_tableless(section, job);
  } else if (events_understood) {
    check_events(section, job);
  }
  check_envelopes(section, job);
  check_timing(section, job);
  check_is_read(section, "changed", job.changed, job);
  check_is_read(section, "entity", job.entity, job);
  if (job.due) check_is_read(section, "due", job.due->columns(), job);
  if (!agent_listens) {
    refuse_without(section, "webhook_token", "listen in [agent]", R"(add listen = "127.0.0.1:9464" there)");
  }
  return job;
}

}  // namespace rowcall
