#include <fmt/core.h>

#include <csignal>
#include <cstdio>
#include <system_error>
#include <thread>

#include "agent/check/catalog.hpp"
#include "agent/check/likeliest_cursor.hpp"
#include "agent/check/temporary_state.hpp"
#include "agent/commands/command.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

void print_rows(const std::vector<Change>& changes) {
  for (const Change& change : changes) {
    if (change.fault.empty()) {
      fmt::print("{}\n", change.row);
    } else {
      log::write(log::Level::error, {}, change.fault.reveal());
    }
  }
  if (std::fflush(stdout) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

JobConfig job_from(const Arguments& arguments) {
  try {
    JobConfig job;
    job.database = {.connection = pg::ConnectionString::parse(arguments.value("connection").value_or(""))};
    job.interval = parse_duration(arguments.value("interval").value_or("1s"));
    if (job.interval <= Duration(0)) throw Error("--interval must be above 0");
    TableSpec table{.name = one_table(arguments.operands[0]),
                    .where = arguments.value("where").value_or(""),
                    .start = Start::parse(arguments.value("start").value_or("now"))};
    if (const auto cursor = arguments.value("cursor")) table.cursor = pg::Identifier::parse(*cursor);
    job.tables.push_back(std::move(table));
    return job;
  } catch (const Error& failure) {
    throw ExitError(Exit::usage, failure.what(), failure.hint());
  }
}

// Leaves the table without a cursor if comparing its keys serves better.
void choose_cursor(pg::Connection& connection, TableSpec& table) {
  TableShape shape = describe_table(connection, table);
  const auto best = likeliest_cursor(connection, table, shape);
  table.key = likeliest_key(connection, shape, !best);
  if (!table.key.empty()) shape = describe_table(connection, table);
  const bool needs_cursor = shape.key.empty() || table.start.kind == Start::Kind::value;
  if (best && (needs_cursor || best->is_worth_using(shape))) {
    table.cursor = best->column.name;
  } else if (needs_cursor) {
    throw ExitError(Exit::usage,
                    fmt::format("no column of {} is sure to rise, and {}", table.name.text(),
                                shape.key.empty() ? "it has no primary key" : "--start is a cursor value"),
                    "name one with --cursor");
  }
}

// There is nothing to save, so there is no reason to wait for a statement to end.
void exit_on_stop_signals() {
  for (const int number : {SIGINT, SIGTERM}) std::signal(number, [](int) { std::_Exit(EXIT_SUCCESS); });
}

}  // namespace

Exit tail_command(const Arguments& arguments) {
  JobConfig job = job_from(arguments);
  TableSpec& table = job.tables[0];
  exit_on_stop_signals();
  pg::Connection connection(*job.database);
  if (const auto relation = catalog::relation(connection, table.name))
    table.columns = relation->granted_columns;
  if (!table.cursor) choose_cursor(connection, table);

  TemporaryState state(table);
  Sources sources;
  const auto source = sources.open(table, state.cursor_store());
  const Duration sweep_every = JobConfig().sweep_every(table);
  std::optional<std::int64_t> unlimited;
  log::LastingError error;
  for (bool first = true;; first = false) {
    const auto began = Stopwatch::now();
    try {
      for (auto batches = source->poll(connection, {began, unlimited, sweep_every});
           const std::optional<Batch> batch = batches.next();) {
        print_rows(batch->changes);
        state.save(*batch);
      }
      error.ended({}, "polling works again");
    } catch (const pg::Failure& failure) {
      if (first) throw;
      error.failed({}, failure.reveal(), failure.hint());
    } catch (const ServerBehind& behind) {
      error.failed({}, behind.what(), behind.hint());
    }
    if (first)
      log::write(log::Level::info, {},
                 fmt::format("watching {} by {}", table.name.text(),
                             table.cursor ? table.cursor->name() : "comparing all its keys at every poll"));
    std::this_thread::sleep_until(began + job.interval);
  }
}

}  // namespace rowcall
