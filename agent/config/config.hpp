#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "agent/config/keys.hpp"
#include "agent/config/related_query.hpp"
#include "agent/timing/cron.hpp"
#include "agent/timing/due.hpp"
#include "core/event/event.hpp"
#include "core/expr/expression.hpp"
#include "core/log.hpp"
#include "core/pg/database.hpp"
#include "core/settings/input_log.hpp"
#include "core/settings/section.hpp"
#include "cursor/catalog/table_spec.hpp"
#include "sinks/sink.hpp"

namespace rowcall {

struct JobConfig {
  std::string name;
  Setting written;  // The job's TOML table, for the places of its keys.
  std::vector<NameUse> names;
  // A digest of all that it is made of: its table, those of its database and sinks, their secrets and files,
  // and the vars. A reload leaves a job alone if this is the same.
  std::size_t edition = 0;

  std::optional<pg::Database> database;  // Always there if the job has a table.
  std::vector<TableSpec> tables;         // Names and patterns, as they are written.
  std::vector<std::shared_ptr<const SinkConfig>> sinks;
  // By sink: the other jobs that send it other kinds of event of the same table. A sink is left out if no
  // event of this job can undo another there.
  std::map<std::string, std::vector<std::string>> sharers;
  bool enabled = true;

  Duration interval = default_duration(job_keys(), "interval");
  std::optional<Cron> schedule;
  std::string timezone;  // Empty: the database server's, or without a database the host's.
  std::optional<pg::Identifier> wake_on;
  std::optional<std::int64_t> max_rows_per_poll;
  std::int64_t max_backlog = default_size(job_keys(), "max_backlog");
  std::optional<Duration> max_lag;
  std::optional<Duration> sweep;  // As it is written; see sweep_every().

  std::set<EventKind> events{EventKind::insert};
  std::vector<std::string> changed;                // Empty: any column.
  std::optional<std::vector<std::string>> ignore;  // Nothing: the cursor.
  std::optional<Expression> when;
  std::vector<std::string> entity;  // Empty: the key.

  std::optional<Duration> debounce;
  Duration debounce_max = default_duration(job_keys(), "debounce_max");
  std::optional<Duration> delay;
  std::optional<DueRule> due;
  bool replace_pending = false;
  bool recheck = false;
  std::optional<std::int64_t> import_threshold;

  std::shared_ptr<SecretSource> webhook_token;

  std::vector<RelatedQuery> related;  // If there are any, there is a database.
  bool allow_row_security = false;    // For those queries.

  // Null if the job has none of that name.
  const SinkConfig* find_sink(std::string_view sink) const;
  // A table without a cursor has only its sweeps to find changes, so each poll is one.
  Duration sweep_every(const TableSpec& table) const {
    return table.cursor ? sweep.value_or(longest_wait_for_sweep) : Duration(0);
  }
};

struct ListenAddress {
  std::string host;
  int port = 0;

  bool operator==(const ListenAddress&) const = default;
};

// Where the state is, if it is in PostgreSQL.
struct StateSchema {
  pg::Database database;
  pg::Identifier schema;
  Place place;

  // For messages.
  std::string text() const { return "schema " + schema.text() + " of database \"" + database.name + '"'; }
  // Both are the same place, whatever the login.
  bool operator==(const StateSchema& other) const;
};

// What a job has saved, as TableSpec::recall and OtherTables give it. By default there is nothing.
class Recall {
 public:
  virtual ~Recall() = default;
  virtual TableMemory table(const std::string& /*job*/, const std::string& /*table*/) { return {}; }
  virtual ColumnHistory namesake(const std::string& /*job*/, const std::string& /*name*/) { return {}; }
  virtual JobMemory all(const std::string& /*job*/) { return {}; }
};

struct Config {
  std::filesystem::path file;
  std::filesystem::path state;  // Empty if there is a schema.
  std::optional<StateSchema> state_schema;
  bool require_state = false;
  bool reloads_on_change = false;
  InputLog inputs;  // Also if they had errors.
  Vars vars;
  Duration retention = default_duration(agent_keys(), "retention");
  std::int64_t history =
      default_size(agent_keys(), "history");  // The most that finished runs take, in bytes.
  log::Level log_level = log::Level::info;
  log::Format log_format = log::Format::text;
  std::optional<ListenAddress> listen;
  std::shared_ptr<SecretSource> token;
  std::shared_ptr<SecretSource> read_token;

  std::vector<pg::Database> databases;
  std::vector<std::shared_ptr<const SinkConfig>> sinks;
  std::vector<std::shared_ptr<const JobConfig>> jobs;
  std::vector<std::shared_ptr<const JobConfig>> alert_jobs;  // See alerts.hpp.
  // Every table's spec calls this, so that no reader lets out an excluded column that was renamed. The files
  // say where the state is, so whoever has loaded them sets it afterwards, and before any thread reads a
  // table.
  std::shared_ptr<std::unique_ptr<Recall>> recall =
      std::make_shared<std::unique_ptr<Recall>>(std::make_unique<Recall>());
  // Of those that were loaded.
  std::map<std::string, std::shared_ptr<const SinkConfig>> sinks_by_name;
  std::map<std::string, std::shared_ptr<const JobConfig>, std::less<>> jobs_by_name;

  // Null if there is none of that name.
  std::shared_ptr<const JobConfig> find_job(std::string_view name) const;
  // The same, and a name that the key of this section gives wrongly is reported.
  std::shared_ptr<const SinkConfig> sink_for(Section& section, std::string_view key,
                                             const std::string& name) const;
};

// Unless secrets are withheld, that of the state's database is always required.
// Reads the file and its includes, and reports every problem. The result is only whole without errors.
Config load_config(const std::filesystem::path& file, Problems& problems,
                   Secrets secrets = Secrets::required);

}  // namespace rowcall
