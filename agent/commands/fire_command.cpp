#include <fmt/core.h>

#include "agent/commands/state_options.hpp"
#include "agent/pipeline/intake.hpp"
#include "agent/pipeline/typed_key.hpp"

namespace rowcall {
namespace {

Submission for_key(const JobConfig& job, const TableSpec& chosen, const std::string& key) {
  const TableSpec table = only_table(job, chosen);
  pg::Connection connection(*job.database);
  const TableShape shape = describe_table(connection, table);
  FoundRow found = row_with_key(connection, table, shape, key);
  return {.origin = origin_of(table, shape), .row = std::move(found.row), .exact = std::move(found.exact)};
}

}  // namespace

Exit fire_command(const Arguments& arguments) {
  const std::optional<Json> row = object_option(arguments, "row");
  const Config config = arguments.config(row ? Secrets::unused : Secrets::required);
  const auto job = job_named(config, arguments.operands[0]);
  const std::optional<TableSpec> table = chosen_table(*job, arguments.value("table"));
  if (!row) require_table(*job);

  const auto store = state::Store::open_configured(config);
  const state::SavedJob saved = store->known_job(*job);
  const auto job_store = store->open_job(saved.id, state::Store::Role::guest);
  const Submission submission =
      row ? Submission{.origin = last_seen_origin(*job_store, saved, table ? &*table : nullptr),
                       .row = row->dump()}
          : for_key(*job, *table, *arguments.value("key"));
  fmt::print("{}\n", submit(*job_store, *job, submission).text());
  if (const auto awaited = what_runs_await(config, *store, *job, saved))
    log::write(log::Level::info, {job->name}, "the run is queued, and waits " + *awaited);
  return Exit::ok;
}

}  // namespace rowcall
