#include "agent/config/config.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <iterator>
#include <utility>

#include "agent/config/alerts.hpp"
#include "agent/config/fifo_queues.hpp"
#include "agent/config/files.hpp"
#include "agent/config/job.hpp"
#include "agent/config/keys.hpp"
#include "agent/config/sharers.hpp"
#include "agent/config/state.hpp"
#include "agent/config/steps.hpp"
#include "agent/config/vars.hpp"
#include "core/pg/login.hpp"
#include "sinks/registry.hpp"
#include "sinks/shell/secret_command.hpp"

namespace rowcall {
namespace {

namespace fs = std::filesystem;

ListenAddress parse_listen(const std::string& text) {
  const auto colon = text.rfind(':');
  ListenAddress address{colon == text.npos ? "127.0.0.1" : colon == 0 ? "0.0.0.0" : text.substr(0, colon)};
  const bool bracketed =
      address.host.size() > 2 && address.host.starts_with('[') && address.host.ends_with(']');
  if (bracketed) address.host = address.host.substr(1, address.host.size() - 2);
  const std::string_view port = std::string_view(text).substr(colon + 1);
  const char* end = std::from_chars(port.begin(), port.end(), address.port).ptr;
  if (end != port.end() || address.port < 1 || address.port > 65535 ||
      address.host.find_first_of(bracketed ? "/ " : ":/ []") != std::string::npos) {
    throw Error(fmt::format("\"{}\" is not an address with a port", text),
                R"(write "127.0.0.1:9464", "[::1]:9464", or ":9464" for every interface)");
  }
  return address;
}

void read_console_tokens(Section& agent, Config& config) {
  config.token = read_token(agent, "token");
  config.read_token = read_token(agent, "read_token");
  for (const char* key : {"token", "read_token"}) {
    if (!agent.has(key) || agent.has("listen")) continue;
    agent.error(key, fmt::format("{} has no effect without listen", key), R"(add listen = "127.0.0.1:9464")");
  }
  if (config.token && config.read_token &&
      config.token->last()->secret == config.read_token->last()->secret) {
    agent.error("read_token", "read_token is the same as token, so it would allow everything",
                "make another, for example with `openssl rand -hex 24`");
  }
}

void read_agent(Section& agent, Config& config) {
  agent.get("state");  // It is read once the databases are known.
  config.require_state = agent.flag("require_state").value_or(false);
  config.reloads_on_change = agent.choice("reload") == "on-change";
  config.retention = agent.duration("retention").value_or(config.retention);
  config.history = agent.size("history").value_or(config.history);
  if (const auto level = agent.choice("log_level")) {
    // They are defined in the order of log::Level.
    const auto& levels = agent.form_of("log_level", SettingForm::Kind::text).choices;
    config.log_level =
        static_cast<log::Level>(std::find(levels.begin(), levels.end(), *level) - levels.begin());
  }
  if (agent.choice("log_format") == "json") config.log_format = log::Format::json;
  if (const Setting* listen = agent.get("listen")) {
    config.listen = agent.attempt(*listen, [&] { return parse_listen(listen->to_json().text()); });
  }
  read_console_tokens(agent, config);
  agent.get("alerts");  // It is read once the sinks are known.
  agent.refuse_unknown_keys();
}

pg::ConnectionString read_connection(Section& section) {
  const auto source_of = [&](const char* key) {
    return section.has(key) ? section.secret_source(*section.get(key)) : nullptr;
  };
  const auto source = source_of("connection");
  const auto password = source_of("password");
  if (section.has("password") && section.get("password")->is_string() && password &&
      section.get("password")->scalar.as_string() == password->last()->secret.reveal()) {
    section.warn("password", "the password is written in the file",
                 R"(move it to a secret, and write password = { secret = "NAME" })");
  }
  pg::ConnectionString connection;
  if (!source) return connection;
  if (const SecretSource::Value written = source->last()) {
    section.attempt(*section.get("connection"),
                    [&] { return connection = pg::ConnectionString::parse(written->secret.reveal()); });
    if (connection.has_password && !written->secret.hidden()) {
      section.warn("connection", "the password is written in the file",
                   R"(move the whole string to a secret, and write connection = { secret = "NAME" })");
    }
  }
  connection.login = std::make_shared<pg::Login>(source, password);
  return connection;
}

pg::Database read_database(const Setting& table, Reading& reading) {
  Section section(table, fmt::format("database \"{}\"", table.key), reading, &database_keys());
  pg::Database database{.name = table.key, .place = table.place};
  section.require("connection", R"(add connection = { secret = "NAME" }, or "" to use the PG* variables)");
  database.connection = read_connection(section);
  database.timeout = section.duration("timeout", Duration(1)).value_or(database.timeout);
  // PostgreSQL takes a time-out as 32 bits of milliseconds.
  if (database.timeout > std::chrono::days(24)) section.error("timeout", "timeout must be at most 24d");
  section.refuse_unknown_keys();
  return database;
}

std::shared_ptr<const SinkConfig> read_sink(const Setting& table, const Config& config, Reading& reading) {
  Section section(table, fmt::format("sink \"{}\"", table.key), reading);
  auto sink = std::make_shared<SinkConfig>(parse_sink(table.key, section, config.databases));
  std::move(reading.names.begin(), reading.names.end(), std::back_inserter(sink->names));
  reading.names.clear();
  return sink;
}

// Knows the edition of each database and sink, and from those gives that of a job.
class Editions {
 public:
  explicit Editions(Reading& reading) : reading_(reading), vars_(reading.vars.json().dump()) {}

  // Each of these follows the reading of that table.
  void note_database(const Setting& table) { databases_[table.key] = digest_of(table); }
  void note_sink(const Setting& table) { sinks_[table.key] = digest_of(table); }
  std::size_t of(const JobConfig& job) {
    reading_.note_input(job.name + vars_);
    if (job.database) reading_.note_input(std::to_string(databases_[job.database->name]));
    for (const auto& sink : job.sinks) reading_.note_input(std::to_string(sinks_[sink->name]));
    return digest_of(job.written);
  }

 private:
  // Relative paths start at the file.
  std::size_t digest_of(const Setting& table) {
    reading_.note_input(table.place.file + table.to_json().dump());
    return std::exchange(reading_.inputs, 0);
  }

  Reading& reading_;
  const std::string vars_;
  std::map<std::string, std::size_t> databases_;
  std::map<std::string, std::size_t> sinks_;
};

}  // namespace

bool StateSchema::operator==(const StateSchema& other) const {
  // Where a command's string leads is not known yet. The Login keeps its address in any case.
  const auto is_fetched = [](const pg::ConnectionString& each) {
    return each.login && each.login->is_fetched();
  };
  return schema == other.schema &&
         (is_fetched(database.connection) || is_fetched(other.database.connection) ||
          database.connection.address() == other.database.connection.address());
}

const SinkConfig* JobConfig::find_sink(std::string_view sink) const {
  const auto found =
      std::find_if(sinks.begin(), sinks.end(), [&](const auto& each) { return each->name == sink; });
  return found != sinks.end() ? found->get() : nullptr;
}

std::shared_ptr<const JobConfig> Config::find_job(std::string_view name) const {
  const auto found = jobs_by_name.find(name);
  return found != jobs_by_name.end() ? found->second : nullptr;
}

std::shared_ptr<const SinkConfig> Config::sink_for(Section& section, std::string_view key,
                                                   const std::string& name) const {
  if (const auto found = sinks_by_name.find(name); found != sinks_by_name.end()) return found->second;
  std::vector<std::string> names(sinks.size());
  std::ranges::transform(sinks, names.begin(), &SinkConfig::name);
  section.refer(key, "sink", name, names);
  return nullptr;
}

Config load_config(const fs::path& file, Problems& problems, Secrets secrets) {
  Config config;
  config.file = fs::absolute(file);
  const InputLog::Recording recording(config.inputs);
  const auto root = read_toml(file, problems);
  if (!root) return config;

  Reading reading{.problems = problems, .secrets = secrets, .run_command = shell::run_secret_command};
  const Setting empty{.type = Setting::Type::table, .place = {file.string()}};
  const Setting* written = root->find("agent");
  Section agent(written != nullptr && written->type == Setting::Type::table ? *written : empty, "agent",
                reading, &agent_keys());

  Definitions definitions;
  definitions.add(*root, true, problems);

  for (const auto& included : included_files(agent, file)) {
    const auto more = read_toml(included, problems);
    if (more) definitions.add(*more, false, problems);
    reading.has_read_all_files &= more.has_value();
  }
  config.vars = reading.vars = read_vars(definitions.vars, reading);
  reading.secrets_folder = agent.path("secrets").value_or(config.file.parent_path() / "secrets");
  read_agent(agent, config);
  reading.inputs = 0;
  Editions editions(reading);

  for (const auto& table : definitions.databases) {
    const bool is_needed = secrets == Secrets::unused && table.key == name_of_state_database(agent);
    reading.secrets = is_needed ? Secrets::required : secrets;
    config.databases.push_back(read_database(table, reading));
    editions.note_database(table);
  }
  // No command may go to another state than the agent's.
  reading.secrets = secrets == Secrets::unused ? Secrets::required : secrets;
  read_state(agent, config);
  reading.secrets = secrets;
  for (const auto& table : definitions.sinks) {
    config.sinks.push_back(read_sink(table, config, reading));
    config.sinks_by_name.emplace(table.key, config.sinks.back());
    editions.note_sink(table);
  }
  std::vector<std::shared_ptr<JobConfig>> jobs;
  for (const auto& table : definitions.jobs) {
    auto job = std::make_shared<JobConfig>(read_job(table, config, agent.has("listen"), reading));
    job->edition = editions.of(*job);
    config.jobs_by_name.emplace(table.key, job);
    jobs.push_back(std::move(job));
  }
  find_sharers(jobs);
  config.jobs.assign(jobs.begin(), jobs.end());
  read_alerts(agent, config);
  refuse_jobs_on_state(config, problems);
  check_steps(config, definitions.sinks, reading);
  check_fifo_queues(config, definitions.sinks, reading);
  return config;
}

}  // namespace rowcall
