#include <fmt/core.h>

#include <algorithm>

#include "agent/commands/command.hpp"
#include "agent/state/store.hpp"
#include "cursor/capture/logged_columns.hpp"
#include "cursor/capture/script.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {
namespace {

// A job that was renamed keeps the triggers of its former name.
std::vector<std::string> names_of_triggers(const Config& config, const JobConfig& job) {
  std::vector<std::string> names{job.name};
  const std::optional<state::SavedJob> saved = state::Store::inspect(config)->find_job(job.name);
  if (!saved) return names;
  for (const auto& [table, saved_table] : saved->tables) {
    const std::string name = (*config.recall)->table(job.name, table).captured_as;
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

Exit capture_command(const Arguments& arguments) {
  const bool removes = arguments.has("remove");
  if (removes ? arguments.has("subscriber") || arguments.has("published")
              : arguments.has("subscriber") && arguments.has("published"))
    throw ExitError(Exit::usage, "give only one of --remove, --published and --subscriber");
  const Config config = arguments.config(removes ? Secrets::unused : Secrets::required);
  const auto job = job_named(config, arguments.operands[0]);
  if (removes) {
    fmt::print("{}", capture::removal_script(names_of_triggers(config, *job)));
    return Exit::ok;
  }
  if (job->tables.empty() || !job->tables.front().captures) {
    throw ExitError(Exit::usage, fmt::format("job \"{}\" reads no trigger's log", job->name),
                    R"(give it a table and capture = "trigger")");
  }
  pg::Connection connection(*job->database);
  std::string script;
  for (const TableSpec& table : present_tables(connection, job->tables)) {
    const TableShape shape = describe_table(connection, table);
    capture::require_capturable(table, shape);
    script += (script.empty() ? "" : "\n") +
              (arguments.has("subscriber")
                   ? capture::subscriber_script(connection, table, shape)
                   : capture::install_script(connection, table, shape, arguments.has("published")));
  }
  if (script.empty()) throw Error(fmt::format("job \"{}\" has no table that matches", job->name));
  fmt::print("{}", script);
  return Exit::ok;
}

}  // namespace rowcall
