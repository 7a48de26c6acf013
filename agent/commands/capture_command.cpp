#include <fmt/core.h>

#include <algorithm>

#include "agent/commands/command.hpp"
#include "agent/state/store.hpp"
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
    const std::string name = (*config.recall)(job.name, table).captured_as;
    if (!name.empty() && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

}  // namespace

Exit capture_command(const Arguments& arguments) {
  const bool removes = arguments.has("remove");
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
  const std::string role = pg::read(connection, pg::Sql("SELECT current_user")).text(0, 0);
  std::string script;
  for (const TableSpec& table : present_tables(connection, job->tables)) {
    const TableShape shape = describe_table(connection, table);
    capture::require_capturable(table, shape);
    const std::string name = capture::name_of_job(table);
    const capture::LogName log =
        capture::LogName::find(connection, name, shape).value_or(capture::LogName::for_new(name, shape));
    script += (script.empty() ? "" : "\n") +
              capture::install_script(name, log, table, shape, role,
                                      capture::columns_as_text(connection, table, shape));
  }
  if (script.empty()) throw Error(fmt::format("job \"{}\" has no table that matches", job->name));
  fmt::print("{}", script);
  return Exit::ok;
}

}  // namespace rowcall
