#include <fmt/core.h>

#include "agent/commands/state_options.hpp"
#include "agent/state/jobs.hpp"

// rename and forget
namespace rowcall {
namespace {

state::JobRow saved_job(state::File& file, const std::string& name) {
  if (const auto row = state::find_job(file, name)) return *row;
  std::vector<std::string> known;
  for (const auto& [id, row] : state::all_jobs(file)) known.push_back(row.name);
  throw ExitError(Exit::usage, fmt::format("the state file has no job \"{}\"", name),
                  did_you_mean(name, known));
}

}  // namespace

Exit rename_command(const Arguments& arguments) {
  const std::string& old_name = arguments.operands[0];
  const std::string& new_name = arguments.operands[1];
  const Config config = arguments.config(Secrets::unused);
  const auto file = state::File::inspect(config.state);

  state::Transaction transaction(*file);
  const state::JobRow job = saved_job(*file, old_name);
  if (old_name == new_name) throw ExitError(Exit::usage, "the new name is the old one");
  if (const auto other = state::find_job(*file, new_name)) {
    // A reload before the rename has given the new name a cursor, which is worth nothing until it has fired.
    if (state::has_had_events(*file, other->id)) {
      throw Error(
          fmt::format("job \"{}\" has had events of its own", new_name),
          fmt::format("to replace its state, take it out of the configuration and `rowcall forget {}`",
                      new_name));
    }
    state::forget_job(*file, other->id);
  }
  state::rename_job(*file, job.id, new_name);
  transaction.commit();
  file->sync();

  fmt::print("the state of job \"{}\" now belongs to \"{}\"\n", old_name, new_name);
  if (!config.find_job(new_name))
    fmt::print("hint: give the job that name in the configuration too, and reload\n");
  return Exit::ok;
}

Exit forget_command(const Arguments& arguments) {
  const std::string& name = arguments.operands[0];
  const std::optional<std::string> sink = arguments.value("sink");
  const Config config = arguments.config(Secrets::unused);
  const auto file = state::File::inspect(config.state);
  const std::string what =
      sink ? fmt::format("sink \"{}\" of job \"{}\"", *sink, name) : fmt::format("job \"{}\"", name);

  if (const auto job = config.find_job(name); job && (!sink || job->find_sink(*sink) != nullptr)) {
    throw Error(what + " is still in the configuration",
                "take it out first; to move a cursor, use `rowcall reset`");
  }
  state::Transaction transaction(*file);
  const state::JobRow job = saved_job(*file, name);
  if (sink) require_sink(config, *file, name, *sink);
  const std::optional<std::int64_t> sink_id = sink ? state::find_sink(*file, job.id, *sink) : std::nullopt;
  const bool frozen = job.removed || (sink_id && state::is_sink_frozen(*file, *sink_id));
  if (!frozen && state::AgentLock::is_held(config.state)) {
    throw Error("the running agent still has " + what, "reload it first");
  }
  sink_id ? state::forget_sink(*file, *sink_id) : state::forget_job(*file, job.id);
  transaction.commit();
  file->give_space_back();
  fmt::print("the state of {} is deleted\n", what);
  return Exit::ok;
}

}  // namespace rowcall
