#include <fmt/core.h>

#include "agent/commands/command.hpp"
#include "agent/polling/submit.hpp"
#include "agent/state/jobs.hpp"
#include "cursor/lookup.hpp"

namespace rowcall {
namespace {

// For a key of one column, its value is enough.
Json key_from(const std::string& text, const TableShape& shape) {
  Json key;
  try {
    key = Json::parse(text);
  } catch (const Error& failure) {
    throw ExitError(Exit::usage, fmt::format("--key: {}", failure.what()),
                    R"(write it as --key '{"id": 7}')");
  }
  if (key.type() == Json::Type::object || shape.key.size() != 1) return key;
  return Json::Object{{shape.key[0].name.name(), key}};
}

Submission for_key(const JobConfig& job, const TableSpec& table, const std::string& key) {
  pg::Connection connection(*job.database);
  const TableShape shape = describe_table(connection, table);
  std::optional<FoundRow> found = find_row(connection, table, shape, key_from(key, shape));
  if (!found) throw Error(fmt::format("{} has no row with the key {}", table.name.text(), key));
  return {.origin = origin_of(table, shape), .row = std::move(found->row)};
}

// It must work while the database is down, so a primary key is known only if the job has polled before.
Submission for_row(state::File& file, const JobConfig& job, const TableSpec* table, const Json& row) {
  Submission submission{.row = row.dump()};
  if (table == nullptr) return submission;
  submission.origin = {table->name.text(), {}, table->cursor ? table->cursor->name() : ""};
  for (const auto& column : table->key) submission.origin.key.push_back(column.name());
  if (table->key.empty())
    submission.origin.key = state::last_seen_key(file, job.name, submission.origin.table);
  return submission;
}

}  // namespace

Exit fire_command(const Arguments& arguments) {
  const std::optional<Json> row = object_option(arguments, "row");
  const Config config = arguments.config(row ? Secrets::unused : Secrets::required);
  const auto job = job_named(config, arguments.operands[0]);
  const TableSpec* table = chosen_table(*job, arguments.value("table"));
  if (!row && table == nullptr) {
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no table to look a key up in", job->name),
                    "give --row");
  }

  const auto file = state::File::open(config.state);
  const Submission submission =
      row ? for_row(*file, *job, table, *row) : for_key(*job, *table, *arguments.value("key"));
  fmt::print("{}\n", submit(*file, *job, submission).text());
  if (!state::AgentLock::is_held(config.state)) {
    log::write(log::Level::info, {job->name}, "the run is queued, and waits for the next `rowcall run`");
  }
  return Exit::ok;
}

}  // namespace rowcall
