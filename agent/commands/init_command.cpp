#include <fmt/core.h>

#include <algorithm>
#include <cctype>

#include "agent/check/advice.hpp"
#include "agent/check/credential_names.hpp"
#include "agent/check/likeliest_cursor.hpp"
#include "agent/commands/command.hpp"
#include "core/pg/name_hints.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "cursor/sql/row_sql.hpp"
#include "sinks/registry.hpp"

namespace rowcall {
namespace {

// A name for a job or a database, which is also part of a file's name and of a channel's.
std::string section_name(std::string name) {
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter > '~' || std::isalnum(letter) == 0; }, '_');
  return name;
}

// All that the printed file is fitted to.
struct Subject {
  TableSpec spec;
  TableShape shape;
  catalog::Server server;
  catalog::Relation relation;
  std::string database;  // Its name in the configuration.
  std::string job;
  std::optional<pg::Identifier> passed_over;  // It may rise, but comparing the keys is safer.
};

Subject examine(pg::Connection& connection, const pg::QualifiedName& table, bool watches_changes) {
  TableSpec spec{.name = table, .allow_row_security = true, .keeps_copy = watches_changes};
  const auto relation = catalog::relation(connection, table);
  if (relation) spec.columns = relation->granted_columns;
  const TableShape shape = describe_table(connection, spec);
  if (!relation) throw Error(fmt::format("{} is not a table or a view", table.text()));
  spec.name = relation->name;

  const auto best =
      watches_changes ? likeliest_change_time(connection, shape) : likeliest_cursor(connection, spec, shape);
  if (!best && shape.key.empty()) {
    throw Error(fmt::format("{} has neither a column that seems to rise nor a primary key", spec.name.text()),
                "write the job by hand, with a cursor or with a key");
  }
  std::optional<pg::Identifier> passed_over;
  if (best) (best->is_worth_using(shape) ? spec.cursor : passed_over) = best->column.name;
  const catalog::Server server = catalog::server(connection);
  return {spec,       describe_table(connection, spec), server,
          *relation,  section_name(server.database),    section_name(table.name.name()),
          passed_over};
}

void comment(const std::string& text) {
  fmt::print("#{}{}\n", text.empty() ? "" : " ", log::printable(text));
}

void print_grants(pg::Connection& connection, const Subject& subject) {
  const auto sql_name = [&](const std::string& name) {
    return catalog::sql_names(connection, {pg::Identifier::from_catalog(name)});
  };
  if (const auto& granted = subject.relation.granted_columns; !granted.empty()) {
    std::vector<pg::Identifier> missing = identifiers_of(subject.shape.columns);
    std::erase_if(missing, [&](const auto& column) { return std::ranges::count(granted, column) > 0; });
    comment(fmt::format("This role may read only some columns, so the job lists them. {}",
                        missing.empty() ? "It needs no further grant." : "It also needs the key:"));
    if (missing.empty()) return;
    comment(fmt::format("  GRANT SELECT ({}) ON {} TO {};", catalog::sql_names(connection, missing),
                        subject.spec.name.text(), sql_name(subject.server.role)));
    return;
  }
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
  comment(fmt::format("  CREATE TRIGGER rowcall_notify AFTER INSERT{} ON {}",
                      subject.spec.keeps_copy ? " OR UPDATE OR DELETE" : "", subject.relation.sql_name));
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

void print_cursor(const Subject& subject) {
  const bool watches_changes = subject.spec.keeps_copy;
  if (subject.spec.cursor) {
    comment(watches_changes
                ? "Each poll finds the rows whose value here has risen. A sweep finds deletes soon after."
                : "Its value must rise with each new row.");
    fmt::print("cursor = {}\n", pg::as_toml_string(subject.spec.cursor->text()));
  } else {
    comment(watches_changes
                ? "No column tells when a row was changed, so every poll compares the whole table."
                : "No column is sure to rise, so the job has no cursor, and every poll compares all keys.");
  }
  if (subject.passed_over) {
    comment("A cursor makes the polls of a large table cheaper.");
    comment(fmt::format(
        "Warning: the database does not fill \"{}\" from a sequence, or with the time of the insert.",
        subject.passed_over->name()));
    comment(fmt::format("With it as the cursor, rows that come out of order {}:",
                        outcome_below_cursor(subject.spec)));
    comment("cursor = " + pg::as_toml_string(subject.passed_over->text()));
  }
}

// The key and the cursor have to be read, whatever their names.
bool seems_secret(const Subject& subject, const pg::Identifier& column) {
  return looks_like_credential(column.name()) && column != subject.spec.cursor &&
         std::ranges::count(names_of(subject.shape.key), column.name()) == 0;
}

void print_columns(const Subject& subject) {
  const auto& granted = subject.relation.granted_columns;
  std::vector<pg::Identifier> sent;
  std::vector<pg::Identifier> excluded;
  for (const pg::Identifier& column : granted.empty() ? identifiers_of(subject.shape.all_columns) : granted)
    (seems_secret(subject, column) ? excluded : sent).push_back(column);
  if (granted.empty()) {
    comment("To read only some columns:");
    comment("columns = " + pg::as_toml_list(sent));
  } else {
    fmt::print("columns = {}\n", pg::as_toml_list(sent.empty() ? identifiers_of(subject.shape.key) : sent));
  }
  if (excluded.empty()) return;
  if (granted.empty()) {
    comment("These look like credentials, so they are never read, stored or sent:");
    fmt::print("exclude_columns = {}\n", pg::as_toml_list(excluded));
  } else {
    comment("These look like credentials, so they are left out: " + pg::as_toml_list(excluded));
  }
}

void print_job(const Subject& subject, const std::optional<std::string>& channel) {
  fmt::print("\n[jobs.{}]\ndatabase = \"{}\"\ntable = {}\n", subject.job, subject.database,
             pg::as_toml_string(subject.spec.name.text()));
  if (subject.spec.keeps_copy) fmt::print("events = [\"insert\", \"update\", \"delete\"]\n");
  print_cursor(subject);
  fmt::print("interval = \"{}\"\n", subject.spec.cursor ? "10s" : "1m");
  if (channel) fmt::print("wake_on = \"{}\"\n", *channel);
  fmt::print("sinks = [\"{}-out\"]\n", subject.job);
  comment("To fire for the rows that are there already:");
  comment("start = \"beginning\"");
  print_columns(subject);
  if (subject.relation.has_row_security) {
    comment("The table has row security. If the role is meant to see only some rows:");
    comment("allow_row_security = true");
  }
}

void print_sink(const Subject& subject) {
  fmt::print("\n[sinks.{}-out]\n", subject.job);
  comment("Prints each event. The types are " + quoted_list(names_in(sink_types()), "and") + '.');
  fmt::print("type = \"file\"\npath = \"-\"\n");
  if (!subject.spec.keeps_copy) return;
  comment("The kind of event, with the row's old and new values.");
  fmt::print("body = \"{{{{ $Event }}}}\"\n");
}

}  // namespace

Exit init_command(const Arguments& arguments) {
  const std::string written = arguments.value("connection").value_or("");
  const auto [table, database] = [&] {
    try {
      return std::pair(one_table(arguments.operands[0]),
                       pg::Database{.connection = pg::ConnectionString::parse(written)});
    } catch (const Error& failure) {
      throw ExitError(Exit::usage, failure.what(), failure.hint());
    }
  }();
  pg::Connection connection(database);
  const Subject subject = examine(connection, table, arguments.has("changes"));

  std::optional<std::string> channel;
  if (arguments.has("trigger")) {
    if (!subject.shape.is_table()) {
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
    if (!each.other_fix.empty()) comment(each.other_fix + ".");
  }
  print_database(subject, written, database.connection.has_password);
  print_job(subject, channel);
  print_sink(subject);
  return Exit::ok;
}

}  // namespace rowcall
