#include <fmt/core.h>

#include <algorithm>

#include "agent/commands/state_options.hpp"
#include "core/text.hpp"

// rename and forget
namespace rowcall {
namespace {

state::SavedJob saved_job(state::Store& store, const std::string& name) {
  if (const auto row = store.find_job(name)) return *row;
  std::vector<std::string> known;
  for (const auto& [id, row] : store.jobs()) known.push_back(row.name);
  throw ExitError(Exit::usage, fmt::format("the state has no job \"{}\"", name), did_you_mean(name, known));
}

}  // namespace

Exit rename_command(const Arguments& arguments) {
  const std::string& old_name = arguments.operands[0];
  const std::string& new_name = arguments.operands[1];
  const Config config = arguments.config(Secrets::unused);
  const auto store = state::Store::inspect(config);

  const state::SavedJob job = saved_job(*store, old_name);
  if (old_name == new_name) throw ExitError(Exit::usage, "the new name is the old one");
  if (!store->commands().rename_job(job.id, new_name)) {
    throw Error(fmt::format("job \"{}\" has had events of its own", new_name),
                fmt::format("to replace its state, take it out of the configuration and `rowcall forget {}`",
                            new_name));
  }
  fmt::print("the state of job \"{}\" now belongs to \"{}\"\n", old_name, new_name);
  if (!config.find_job(new_name))
    fmt::print("hint: give the job that name in the configuration too, and reload\n");
  return Exit::ok;
}

Exit forget_command(const Arguments& arguments) {
  const std::string& name = arguments.operands[0];
  const std::optional<std::string> sink = arguments.value("sink");
  const Config config = arguments.config(Secrets::unused);
  const auto store = state::Store::inspect(config);
  const std::string what =
      sink ? fmt::format("sink \"{}\" of job \"{}\"", *sink, name) : fmt::format("job \"{}\"", name);

  if (!sink && config.find_job(name) && !store->find_job(name) && store->commands().free_name(name)) {
    fmt::print("the name \"{}\" is free, so that job will begin at its `start`\n", name);
    return Exit::ok;
  }
  if (const auto job = config.find_job(name); job && (!sink || job->find_sink(*sink) != nullptr)) {
    throw Error(what + " is still in the configuration",
                "take it out first; to move a cursor, use `rowcall reset`");
  }
  const state::SavedJob job = saved_job(*store, name);
  if (sink) require_sink(config, *store, name, *sink);
  const auto reports = store->reports().jobs(config);
  const auto report = std::ranges::find(reports, name, &state::JobReport::name);
  // The jobs of alerts have no report here.
  const bool is_in_use =
      report == reports.end()
          ? !job.removed && store->is_in_use()
          : report->is_known_to_an_agent && (!sink || report->standing.settings.find_sink(*sink) != nullptr);
  if (is_in_use) {
    throw Error("the running agent still has " + what, "reload it first");
  }
  store->commands().forget(job.id, sink ? std::optional(job.sinks.at(*sink).id) : std::nullopt);
  store->upkeep().give_space_back();
  fmt::print("the state of {} is deleted\n", what);
  return Exit::ok;
}

}  // namespace rowcall
