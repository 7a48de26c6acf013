#include <fmt/core.h>

#include <algorithm>

#include "agent/check/checks.hpp"
#include "agent/config/tables.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "cursor/capture/gaps.hpp"
#include "cursor/capture/logged_columns.hpp"
#include "cursor/capture/logged_condition.hpp"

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

bool has_function(pg::Connection& connection, const capture::LogName& log, std::string_view suffix) {
  return !pg::read(connection, pg::Sql("SELECT pg_catalog.to_regproc(")
                                   << pg::Param{log.object(suffix).quoted()} << ")")
              .is_null(0, 0);
}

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
  if (capture::depends_on_search_path(table, shape) && !has_function(connection, *log, "_json"))
    report.weakness = "its trigger would log a value such as a regclass with its schema";
  if (!has_function(connection, *log, "_guard"))
    report.weakness = "a role with pg_write_all_data could write to its log";
  if (!seen.has_tables_owner)
    report.weakness = "it has another owner than its log, so a TRUNCATE would be a gap";
  return report;
}

void check_where_of_log(pg::Connection& connection, const JobConfig& job, const TableSpec& table,
                        const TableShape& shape, Findings& findings) try {
  capture::test_where(connection, table, shape, capture::columns_of_where(table, shape), {});
} catch (const pg::Failure& failure) {
  if (failure.kind() != pg::Failure::Kind::refused) throw;
  findings.error(
      job, place_of_table_key(job, table, "where"),
      fmt::format("where does not fit the logged rows of {}: {}", table.name.text(), failure.reveal()),
      "with capture, where can name no excluded column, and no system column");
}

void check_publications(pg::Connection& connection, const JobConfig& job, Findings& findings) {
  const pg::Rows found = pg::read(
      connection, pg::Sql("SELECT min(pubname::text) FROM pg_catalog.pg_publication WHERE puballtables"));
  if (found.is_null(0, 0)) return;
  findings.note(
      job,
      fmt::format("the publication {} is FOR ALL TABLES, so it sends the trigger's log too; each subscriber "
                  "needs what `rowcall capture {} --subscriber` prints",
                  found.text(0, 0), job.name));
}

// A log outlasts its table.
void check_left_logs(pg::Connection& connection, const JobConfig& job,
                     const std::set<std::string>& names_of_job, const std::set<std::string>& read_logs,
                     Findings& findings) {
  for (const std::string& name : names_of_job) {
    for (const auto& [table, log] : capture::LogName::left_over(connection, name, read_logs, false)) {
      findings.warn(
          job, job.written.place_of("capture"),
          fmt::format("{} has changes of a table that was dropped or has left the job", log.object().text()),
          "the next poll reads those of a pattern's dropped table; from any other log, take what you need, "
          "and empty its tables");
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
  check_publications(connection, job, findings);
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
