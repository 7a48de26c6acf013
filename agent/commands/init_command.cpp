#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <iterator>
#include <set>
#include <utility>

#include "agent/check/advice.hpp"
#include "agent/check/fitted_job.hpp"
#include "agent/commands/command.hpp"
#include "agent/config/tables.hpp"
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
struct Subject : FittedJob {
  Subject(FittedJob fitted, catalog::Server its_server)
      : FittedJob(std::move(fitted)), server(std::move(its_server)), database(section_name(server.database)) {
    const pg::Identifier& name = tables[0].spec.name.name;
    const bool has_one_name =
        std::ranges::all_of(tables, [&](const FittedTable& table) { return table.spec.name.name == name; });
    job = has_one_name ? section_name(name.name()) : database;
  }

  bool watches_changes() const { return tables[0].spec.keeps_copy; }
  bool any_table(const auto& test) const { return std::ranges::any_of(tables, test); }

  catalog::Server server;
  std::string database;  // Its name in the configuration.
  std::string job;
};

void comment(const std::string& text) {
  fmt::print("#{}{}\n", text.empty() ? "" : " ", log::printable(text));
}

void print_grants(pg::Connection& connection, const Subject& subject) {
  const auto sql_name = [&](const std::string& name) {
    return catalog::sql_names(connection, {pg::Identifier::from_catalog(name)});
  };
  const FittedTable& first = subject.tables[0];
  if (const auto& granted = first.relation.granted_columns; !granted.empty()) {
    std::vector<pg::Identifier> missing = identifiers_of(first.shape.columns);
    std::erase_if(missing, [&](const auto& column) { return std::ranges::count(granted, column) > 0; });
    comment(fmt::format("This role may read only some columns, so the job lists them. {}",
                        missing.empty() ? "It needs no further grant." : "It also needs the key:"));
    if (missing.empty()) return;
    comment(fmt::format("  GRANT SELECT ({}) ON {} TO {};", catalog::sql_names(connection, missing),
                        first.spec.name.text(), sql_name(subject.server.role)));
    return;
  }
  comment(fmt::format("The agent needs a role that may read the table{}, and nothing more:",
                      subject.is_for_one_table() ? "" : "s"));
  const bool is_mighty = subject.server.is_superuser || subject.any_table([](const FittedTable& table) {
    return table.relation.owned_by_role;
  });
  const std::string role = is_mighty ? "rowcall" : sql_name(subject.server.role);
  if (is_mighty) comment("  CREATE ROLE rowcall LOGIN PASSWORD '...';");
  comment(fmt::format("  GRANT CONNECT ON DATABASE {} TO {};", sql_name(subject.server.database), role));
  std::set<std::string> printed;
  for (const FittedTable& table : subject.tables) {
    for (const auto& grant : grants_for(table.relation, role)) {
      if (printed.insert(grant).second) comment("  " + grant);
    }
  }
  if (has_patterns(subject.entries)) comment("A table that a pattern finds later needs its grant too.");
}

void print_trigger(const Subject& subject, const std::string& channel) {
  const std::string function = subject.tables[0].relation.sql_schema + ".rowcall_notify";
  comment("");
  comment("This trigger starts a poll at each commit. Without it rows still arrive, only later:");
  comment(fmt::format("  CREATE OR REPLACE FUNCTION {}() RETURNS trigger LANGUAGE plpgsql AS", function));
  comment("    $$ BEGIN PERFORM pg_notify(TG_ARGV[0], ''); RETURN NULL; END $$;");
  for (const FittedTable& table : subject.tables) {
    comment(fmt::format("  CREATE TRIGGER rowcall_notify AFTER INSERT{} ON {}",
                        subject.watches_changes() ? " OR UPDATE OR DELETE" : "", table.relation.sql_name));
    comment(fmt::format("    FOR EACH STATEMENT EXECUTE FUNCTION {}('{}');", function, channel));
  }
}

// A pattern may match thousands of tables, and those of one name are mostly built alike.
std::vector<Advice> advice_on_all(pg::Connection& connection, const Subject& subject) {
  std::vector<Advice> all;
  std::set<std::pair<std::size_t, std::string>> seen;
  for (const FittedTable& table : subject.tables) {
    if (seen.emplace(table.spec.entry, table.spec.name.name.name()).second)
      std::ranges::move(advice_on(connection, table.spec, table.shape, table.relation),
                        std::back_inserter(all));
  }
  return all;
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

void print_cursor(const FittedTable& table) {
  const bool watches_changes = table.spec.keeps_copy;
  if (table.spec.cursor) {
    comment(watches_changes
                ? "Each poll finds the rows whose value here has risen. A sweep finds deletes soon after."
                : "Its value must rise with each new row.");
    fmt::print("cursor = {}\n", pg::as_toml_string(table.spec.cursor->text()));
  } else if (watches_changes) {
    comment(fmt::format("No column {} when a row was changed, so every poll compares the whole table.",
                        table.passed_over ? "is sure to tell" : "tells"));
  } else {
    comment("No column is sure to rise, so the job has no cursor, and every poll compares all keys.");
  }
  if (!table.passed_over) return;
  comment("A cursor makes the polls of a large table cheaper.");
  comment(fmt::format("Warning: the database does not fill \"{}\"{}.", table.passed_over->name(),
                      watches_changes ? ", and it may be NULL or has no index"
                                      : " from a sequence, or with the time of the insert"));
  comment(fmt::format("With it as the cursor, rows that come out of order {}:",
                      outcome_below_cursor(table.spec)));
  comment("cursor = " + pg::as_toml_string(table.passed_over->text()));
}

void print_one_table(const FittedTable& table) {
  fmt::print("table = {}\n", pg::as_toml_string(table.spec.name.text()));
  if (!table.spec.key.empty()) {
    comment("The table has no primary key, but these columns have a unique index.");
    fmt::print("key = {}\n", pg::as_toml_list(table.spec.key));
  }
  print_cursor(table);
}

void print_tables(const Subject& subject) {
  comment("A cursor is a column whose value rises. A table without one is compared whole at every poll.");
  fmt::print("table = [\n");
  for (const TableSpec& entry : subject.entries) {
    const std::string name = pg::as_toml_string(entry.text());
    std::string own = entry.cursor ? ", cursor = " + pg::as_toml_string(entry.cursor->text()) : "";
    if (!entry.key.empty()) own += ", key = " + pg::as_toml_list(entry.key);
    fmt::print("  {},\n", own.empty() ? name : fmt::format("{{ name = {}{} }}", name, own));
  }
  fmt::print("]\n");
}

void print_left_out(const Subject& subject) {
  std::vector<std::string> excluded;
  for (const LeftOutTable& table : subject.left_out) {
    comment(fmt::format("Left out: {} {}.", table.name.text(), table.why));
    if (table.is_match) excluded.push_back(pg::as_toml_string(table.name.text()));
  }
  if (!excluded.empty()) fmt::print("exclude_tables = [{}]\n", fmt::join(excluded, ", "));
}

// The first row should come at once, unless each poll has the server go through many.
std::string_view interval_for(const Subject& subject) {
  constexpr std::int64_t few_rows = 10'000;
  constexpr std::int64_t many_rows = 1'000'000;
  std::int64_t compared = 0;
  for (const FittedTable& table : subject.tables) {
    if (!table.spec.cursor) compared += table.shape.estimated_rows;
    if (!table.shape.is_stored() || table.shape.lacks_cursor_index) compared += few_rows;
  }
  return compared < few_rows ? "1s" : compared < many_rows ? "10s" : "1m";
}

void print_columns(const Subject& subject) {
  const FittedTable& first = subject.tables[0];
  const auto& granted = first.relation.granted_columns;
  const std::vector<pg::Identifier>& excluded = subject.credentials;
  std::vector<pg::Identifier> sent = granted.empty() ? identifiers_of(first.shape.all_columns) : granted;
  std::erase_if(sent, [&](const pg::Identifier& column) { return std::ranges::count(excluded, column) > 0; });
  if (!granted.empty()) {
    fmt::print("columns = {}\n", pg::as_toml_list(sent.empty() ? identifiers_of(first.shape.key) : sent));
  } else if (subject.is_for_one_table()) {
    comment("To read only some columns:");
    comment("columns = " + pg::as_toml_list(sent));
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
  fmt::print("\n[jobs.{}]\ndatabase = \"{}\"\n", subject.job, subject.database);
  subject.is_for_one_table() ? print_one_table(subject.tables[0]) : print_tables(subject);
  print_left_out(subject);
  if (subject.watches_changes()) fmt::print("events = [\"insert\", \"update\", \"delete\"]\n");
  fmt::print("interval = \"{}\"\n", interval_for(subject));
  if (channel) fmt::print("wake_on = \"{}\"\n", *channel);
  fmt::print("sinks = [\"{}-out\"]\n", subject.job);
  comment("To fire for the rows that are there already:");
  comment("start = \"beginning\"");
  print_columns(subject);
  if (subject.any_table([](const FittedTable& table) { return table.relation.has_row_security; })) {
    comment(fmt::format("{} table has row security. If the role is meant to see only some rows:",
                        subject.is_for_one_table() ? "The" : "A"));
    comment("allow_row_security = true");
  }
}

void print_sink(const Subject& subject) {
  fmt::print("\n[sinks.{}-out]\n", subject.job);
  comment("Prints each event. The types are " + quoted_list(names_in(sink_types()), "and") + '.');
  fmt::print("type = \"file\"\npath = \"-\"\n");
  if (!subject.watches_changes() && subject.is_for_one_table()) return;
  comment("The kind of event and its table, with the row's old and new values.");
  fmt::print("body = \"{{{{ $Event }}}}\"\n");
}

}  // namespace

Exit init_command(const Arguments& arguments) {
  const std::string written = arguments.value("connection").value_or("");
  std::vector<TableSpec> wanted;
  pg::Database database;
  try {
    for (const std::string& text : arguments.operands)
      wanted.push_back(
          with_name_or_pattern({.name = pg::QualifiedName::parse("unnamed"), .entry = wanted.size()}, text));
    database.connection = pg::ConnectionString::parse(written);
  } catch (const Error& failure) {
    throw ExitError(Exit::usage, failure.what(), failure.hint());
  }
  pg::Connection connection(database);
  const Subject subject(fit_job(connection, wanted, arguments.has("changes")), catalog::server(connection));

  std::optional<std::string> channel;
  if (arguments.has("trigger")) {
    for (const FittedTable& table : subject.tables) {
      if (table.shape.is_table()) continue;
      throw Error(fmt::format("{} is not an ordinary table, so a trigger would not see its writes",
                              table.spec.text()),
                  "take the trigger from `rowcall init --trigger` for the table behind it");
    }
    constexpr std::size_t longest_channel = 63;
    channel = ("rowcall_" + subject.job).substr(0, longest_channel);
  }
  const std::vector<Advice> advice = advice_on_all(connection, subject);

  comment(fmt::format("A job for {}. Save it, then try `rowcall check` and `rowcall test {}`.",
                      subject.is_for_one_table() ? subject.tables[0].spec.text()
                                                 : count_of(std::ssize(subject.tables), "table"),
                      subject.job));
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
