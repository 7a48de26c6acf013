#include <fmt/core.h>

#include <algorithm>

#include "agent/check/checks.hpp"
#include "agent/config/tables.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "cursor/capture/gaps.hpp"
#include "cursor/capture/logged_changes.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

constexpr int most_tables_named = 10;

// What is amiss with the triggers of one table.
struct TriggerReport {
  std::string flaw;
  std::string weakness;
  std::int64_t bytes = 0;
  std::string log;
};

TriggerReport report_on(pg::Connection& connection, const TableSpec& table, const TableShape& shape,
                        ServerReader& server) {
  const auto log = capture::LogName::find(connection, capture::name_of_job(table), shape);
  if (!log) return {"it has no trigger"};
  capture::Look seen;
  try {
    seen = capture::LogReader(*log, table, shape, server).look(connection, {});
  } catch (const pg::Failure& failure) {
    if (!failure.blames_statement()) throw;
    return {.flaw = "its log is missing, or this role may not read it", .log = log->name};
  }
  TriggerReport report{.flaw = capture::flaw_in(seen, capture::logged_columns(table, shape)),
                       .bytes = seen.bytes,
                       .log = log->name};
  for (const std::string& name : capture::columns_as_text(connection, table, shape)) {
    if (report.flaw.empty() && std::ranges::count(seen.columns_as_text, name) == 0)
      report.flaw = fmt::format("the trigger does not log the column \"{}\" as `where` needs it", name);
  }
  if (const auto part = std::ranges::find(seen.parts, "", &TablePart::truncate_trigger);
      part != seen.parts.end())
    report.weakness =
        fmt::format("a TRUNCATE or VACUUM FULL of its new partition {} would be a gap", part->name);
  if (seen.column_numbering != capture::column_numbering(table, shape))
    report.weakness =
        "its columns have other numbers than its trigger knows, which would not follow a rename";
  if (!seen.has_tables_owner)
    report.weakness = "it has another owner than its log, so a TRUNCATE or a new partition may fail";
  return report;
}

void check_where_of_log(pg::Connection& connection, const JobConfig& job, const TableSpec& table,
                        const TableShape& shape, Findings& findings) try {
  capture::test_rows(connection, table, condition_sql(table.where), capture::columns_of_where(table, shape),
                     {});
} catch (const pg::Failure& failure) {
  if (failure.kind() != pg::Failure::Kind::refused) throw;
  findings.error(
      job, place_of_table_key(job, table, "where"),
      fmt::format("where does not fit the logged rows of {}: {}", table.name.text(), failure.reveal()),
      "with capture, where names single columns, and none that is excluded");
}

void check_surroundings(pg::Connection& connection, const JobConfig& job, const Place& place,
                        Findings& findings) {
  const pg::Rows found = pg::read(
      connection,
      pg::Sql("SELECT (SELECT min(pubname::text) FROM pg_catalog.pg_publication WHERE puballtables), "
              "(SELECT min(r.rolname::text) FROM pg_catalog.pg_roles r, pg_catalog.pg_roles writers "
              "WHERE writers.rolname = 'pg_write_all_data' AND r.rolcanlogin AND NOT r.rolsuper "
              "AND pg_catalog.pg_has_role(r.oid, writers.oid, 'MEMBER'))"));
  if (!found.is_null(0, 0)) {
    findings.warn(job, place,
                  fmt::format("the publication {} is FOR ALL TABLES, so it sends the trigger's log too, and "
                              "a subscriber that lacks those tables halts",
                              found.text(0, 0)),
                  "publish a list of tables or schemas instead, before the SQL of `rowcall capture` is run");
  }
  if (!found.is_null(0, 1)) {
    findings.warn(
        job, place,
        fmt::format(
            "the role {} has pg_write_all_data, so it can forge or remove entries of the trigger's log",
            found.text(0, 1)),
        "grant it rights on its own tables instead");
  }
}

// A log outlasts its table, and the job reads only those of its present tables.
void check_left_logs(pg::Connection& connection, const JobConfig& job,
                     const std::set<std::string>& names_of_job, const std::set<std::string>& read_logs,
                     Findings& findings) {
  for (const std::string& name : names_of_job) {
    for (const capture::LogName& log : capture::LogName::all_of(connection, name)) {
      if (read_logs.contains(log.name) ||
          pg::read(connection, pg::Sql("SELECT 1 FROM ") << log.object() << " WHERE position > 0 LIMIT 1")
              .empty())
        continue;
      findings.warn(
          job, job.written.place_of("capture"),
          fmt::format(
              "{} has changes that may not have fired, of a table that was dropped or has left the job",
              log.object().text()),
          "no poll reads that log; take from it what you need, and then empty its tables");
    }
  }
}

}  // namespace

void check_capture(pg::Connection& connection, const JobConfig& job, std::span<const TableSpec> tables,
                   Findings& findings) {
  const Place& place = job.written.place_of("capture");
  const std::string cure =
      fmt::format("have the table's owner run what `rowcall capture {}` prints", job.name);
  ServerReader server;
  std::int64_t bytes = 0;
  int named = 0;
  std::set<std::string> names_of_job{job.name};
  std::set<std::string> read_logs;
  check_surroundings(connection, job, place, findings);
  for (const TableSpec& table : tables) {
    const TableShape shape = describe_table(connection, table);
    try {
      capture::require_capturable(table, shape);
    } catch (const Error& refusal) {
      findings.error(job, place, refusal.reveal(), refusal.hint());
      continue;
    }
    if (!table.where.empty()) check_where_of_log(connection, job, table, shape, findings);
    if (table.start.kind == Start::Kind::beginning && shape.key.empty()) {
      findings.error(
          job, place_of_table_key(job, table, "start"),
          fmt::format("{} has no primary key, so it cannot be read from its beginning", table.name.text()),
          R"(name the columns that identify a row, as in key = ["id"])");
    }
    const TriggerReport report = report_on(connection, table, shape, server);
    bytes += report.bytes;
    names_of_job.insert(capture::name_of_job(table));
    read_logs.insert(report.log);
    if (!report.flaw.empty()) {
      findings.error(job, place,
                     fmt::format("the changes of {} are not captured as the job asks: {}", table.name.text(),
                                 report.flaw),
                     cure);
      if (++named == most_tables_named) return;
    } else if (!report.weakness.empty()) {
      findings.warn(job, place, table.name.text() + ": " + report.weakness, cure);
    }
  }
  check_left_logs(connection, job, names_of_job, read_logs, findings);
  if (bytes > 0) findings.note(job, "its triggers' logs take " + format_size(bytes));
}

}  // namespace rowcall
