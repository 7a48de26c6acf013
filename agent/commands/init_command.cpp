#include <fmt/core.h>

#include <algorithm>

#include "agent/check/advice.hpp"
#include "agent/check/likeliest_cursor.hpp"
#include "agent/commands/command.hpp"
#include "core/pg/name_hints.hpp"

namespace rowcall {
namespace {

// The job's name also goes into a TOML header and a channel's name, so it must need no quotes.
std::string job_name_for(const std::string& table) {
  std::string job;
  for (const char letter : table) {
    if (is_plain(letter)) {
      job += letter;
    } else if (!job.ends_with('_')) {
      job += '_';
    }
  }
  return job == "_" && table != "_" ? "job" : job;
}

// All that the printed file is fitted to.
struct Subject {
  TableSpec spec;
  TableShape shape;
  catalog::Server server;
  catalog::Relation relation;
  std::string database;  // Its name in the configuration.
  std::string job;
};

Subject examine(pg::Connection& connection, const pg::QualifiedName& table) {
  TableSpec spec{.name = table, .allow_row_security = true};
  spec.cursor = likeliest_cursor(connection, describe_table(connection, spec));
  const auto relation = catalog::relation(connection, table);
  if (!relation) throw Error(fmt::format("{} is not a table or a view", table.text()));
  spec.name = relation->name;

  Subject subject{spec, describe_table(connection, spec), catalog::server(connection), *relation};
  if (!spec.cursor && subject.shape.key.empty()) {
    throw Error(fmt::format("{} has neither a column that seems to rise nor a primary key", spec.name.text()),
                "write the job by hand, with a cursor for new rows, or with a key and events = \"*\"");
  }
  subject.spec.keeps_copy = !spec.cursor;
  subject.database = subject.server.database;
  std::replace_if(
      subject.database.begin(), subject.database.end(), [](char letter) { return !is_plain(letter); }, '_');
  subject.job = job_name_for(table.name.name());
  return subject;
}

void comment(const std::string& text) {
  fmt::print("#{}{}\n", text.empty() ? "" : " ", log::printable(text));
}

void print_grants(pg::Connection& connection, const Subject& subject) {
  const auto sql_name = [&](const std::string& name) {
    return catalog::sql_names(connection, {pg::Identifier::from_catalog(name)});
  };
  comment("The agent needs a role that may read the table, and nothing more:");
  const bool is_mighty = subject.server.is_superuser || subject.relation.owned_by_role;
  const std::string role = is_mighty ? "rowcall" : sql_name(subject.server.role);
  if (is_mighty) comment("  CREATE ROLE rowcall LOGIN PASSWORD '...';");
  comment(fmt::format("  GRANT CONNECT ON DATABASE {} TO {};", sql_name(subject.server.database), role));
  for (const auto& grant : grants_for(subject.relation, role)) comment("  " + grant);
}

void print_trigger(const Subject& subject, const std::string& channel) {
  const std::string function = subject.relation.sql_schema + ".rowcall_notify";
  comment("");
  comment("This trigger starts a poll at each commit. Without it rows still arrive, only later:");
  comment(fmt::format("  CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql AS", function));
  comment("    $$ BEGIN PERFORM pg_notify(TG_ARGV[0], ''); RETURN NULL; END $$;");
  comment(fmt::format("  CREATE TRIGGER rowcall_notify AFTER {} ON {}",
                      subject.spec.keeps_copy ? "INSERT OR UPDATE OR DELETE" : "INSERT",
                      subject.relation.sql_name));
  comment(fmt::format("    FOR EACH STATEMENT EXECUTE FUNCTION {}('{}');", function, channel));
}

void print_database(const Subject& subject, const std::string& written, bool has_password) {
  const std::string secret = fmt::format("{{ secret = \"{}-db\" }}", subject.database);
  fmt::print("\n[databases.{}]\n", subject.database);
  if (has_password) {
    comment(
        fmt::format("Save the connection string as secrets/{}-db beside the main file.", subject.database));
  } else {
    comment(fmt::format("The PG* variables fill in what is left out. With a password, write {}", secret));
    comment(
        fmt::format("and save the whole string as secrets/{}-db beside the main file.", subject.database));
  }
  fmt::print("connection = {}\n", has_password ? secret : pg::as_toml_string(written));
}

void print_job(const Subject& subject, const std::optional<std::string>& channel) {
  fmt::print("\n[jobs.{}]\ndatabase = \"{}\"\ntable = {}\n", subject.job, subject.database,
             pg::as_toml_string(subject.spec.name.text()));
  if (subject.spec.cursor) {
    comment("Its value must rise with each new row.");
    fmt::print("cursor = {}\n", pg::as_toml_string(subject.spec.cursor->text()));
  } else {
    comment("No column seems to rise, so each poll compares the whole table with a copy.");
    fmt::print("events = \"*\"\n");
  }
  fmt::print("interval = \"{}\"\n", subject.spec.cursor ? "10s" : "1m");
  if (channel) fmt::print("wake_on = \"{}\"\n", *channel);
  fmt::print("sinks = [\"{}-out\"]\n", subject.job);
  comment("To fire for the rows that are there already:");
  comment("start = \"beginning\"");
  std::string columns;
  for (const auto& column : subject.shape.all_columns) {
    columns += (columns.empty() ? "" : ", ") + pg::as_toml_string(column.name.text());
  }
  comment("To read only some columns:");
  comment("columns = [" + columns + "]");
  if (subject.relation.has_row_security) {
    comment("The table has row security. If the role is meant to see only some rows:");
    comment("allow_row_security = true");
  }
}

void print_sink(const Subject& subject) {
  fmt::print("\n[sinks.{}-out]\n", subject.job);
  comment("Prints each event. Other types: shell, http, redis, amqp, kafka, nats, sql, lua, email.");
  fmt::print("type = \"file\"\npath = \"-\"\n");
  if (subject.spec.keeps_copy) fmt::print("body = \"{{{{ $Event }}}}\"\n");
}

}  // namespace

Exit init_command(const Arguments& arguments) {
  const std::string written = arguments.value("connection").value_or("");
  const auto [table, database] = [&] {
    try {
      return std::pair(pg::QualifiedName::parse(arguments.operands[0]),
                       pg::Database{.connection = pg::ConnectionString::parse(written)});
    } catch (const Error& failure) {
      throw ExitError(Exit::usage, failure.what(), failure.hint());
    }
  }();
  pg::Connection connection(database);
  const Subject subject = examine(connection, table);

  std::optional<std::string> channel;
  if (arguments.has("trigger")) {
    if (!subject.shape.is_stored()) {
      throw Error(
          fmt::format("{} is not an ordinary table, so a trigger would not see its writes", table.text()),
          "take the trigger from `rowcall init --trigger` for the table behind it");
    }
    constexpr std::size_t longest_channel = 63;
    channel = ("rowcall_" + subject.job).substr(0, longest_channel);
  }
  const auto advice = advice_on(connection, subject.spec, subject.shape, subject.relation);

  comment(fmt::format("A job for {}. Save it, then try `rowcall check` and `rowcall test {}`.",
                      subject.spec.name.text(), subject.job));
  comment("");
  print_grants(connection, subject);
  if (channel) print_trigger(subject, *channel);
  for (const auto& each : advice) {
    comment("");
    comment("Warning: " + each.message + ".");
    comment("  " + each.fix);
  }
  print_database(subject, written, database.connection.has_password);
  print_job(subject, channel);
  print_sink(subject);
  return Exit::ok;
}

}  // namespace rowcall
