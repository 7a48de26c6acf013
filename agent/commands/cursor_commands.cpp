#include <fmt/core.h>

#include <algorithm>

#include "agent/commands/state_options.hpp"
#include "agent/polling/reset.hpp"
#include "agent/service/progress_line.hpp"
#include "core/text.hpp"
#include "cursor/catalog/present_tables.hpp"

// pause, resume and reset
namespace rowcall {
namespace {

void start_anew(state::Store& store, const JobConfig& job, pg::Connection& connection,
                std::span<const TableSpec> present, std::span<const TableSpec> chosen, const Start& start) {
  std::optional<ProgressLine> line;
  const auto show = [&](const PollProgress& progress) {
    if (!line) line.emplace();
    line->show({{job.name, progress}});
  };
  const auto done = [&](const TableSpec& table, const ResetOutcome& outcome) {
    line.reset();
    std::string from = start.kind == Start::Kind::beginning ? "from its beginning" : "from now";
    if (outcome.base)
      from = fmt::format("after {} = {}", table.cursor->name(), log::printable(*outcome.base));
    fmt::print("job \"{}\" goes on with {} {}\n", job.name, log::printable(table.name.text()), from);
    if (outcome.skipped == 0) return;
    fmt::print("that drops {}{} that had not fired\n", outcome.has_counted_all ? "" : "at least ",
               count_of(outcome.skipped, "change"));
  };
  reset_tables(store, job, connection, present, chosen, start, {show, done});
  if (chosen.empty()) fmt::print("job \"{}\" has no table that matches\n", job.name);
}

// False if it was so already.
bool set_sink_paused(const Arguments& arguments, bool paused) {
  const Config config = arguments.config(Secrets::unused);
  const auto job = job_named(config, arguments.operands[0]);
  const SinkConfig& sink = sink_named(*job, *arguments.value("sink"));
  const auto store = state::Store::open_configured(config);
  const state::SavedJob saved = store->known_job_with_sinks(*job);
  return store->commands().set_sink_paused(saved.id, saved.sinks.at(sink.name).id, paused);
}

Exit say_of_sink(const Arguments& arguments, std::string_view what) {
  fmt::print("sink \"{}\" of job \"{}\" is {}\n", *arguments.value("sink"), arguments.operands[0], what);
  return Exit::ok;
}

Exit accept_command(const Arguments& arguments) {
  const Config config = arguments.config(Secrets::unused);
  const auto job = job_named(config, arguments.operands[0]);
  if (arguments.has("table")) throw ExitError(Exit::usage, "--accept is for all tables of a job");
  const std::vector<SourceStatus::Doubt> doubts = accept_doubts(*state::Store::open_configured(config), *job);
  for (const SourceStatus::Doubt& doubt : doubts) fmt::print("accepted: {}\n", log::printable(doubt.cause));
  if (doubts.empty()) fmt::print("job \"{}\" has no rows in doubt\n", job->name);
  return Exit::ok;
}

}  // namespace

Exit pause_command(const Arguments& arguments) {
  if (arguments.has("sink"))
    return say_of_sink(arguments, set_sink_paused(arguments, true) ? "paused" : "paused already");
  const Config config = arguments.config(Secrets::unused);
  const auto job = job_named(config, arguments.operands[0]);
  const auto store = state::Store::open_configured(config);
  const bool changed = store->commands().set_paused(store->known_job(*job).id, true);
  fmt::print("job \"{}\" is paused{}\n", job->name, changed ? "" : " already");
  return Exit::ok;
}

Exit resume_command(const Arguments& arguments) {
  const bool skip = arguments.has("skip");
  if (skip && arguments.has("sink")) throw ExitError(Exit::usage, "resume takes --skip or --sink, not both");
  if (arguments.has("sink"))
    return say_of_sink(arguments, set_sink_paused(arguments, false) ? "resumed" : "not paused");
  const Config config = arguments.config(skip ? Secrets::required : Secrets::unused);
  const auto job = job_named(config, arguments.operands[0]);
  const auto store = state::Store::open_configured(config);

  const state::SavedJob saved = store->known_job(*job);
  const bool stays_paused = is_disabled(config, *store, job->name);
  if (skip && (saved.paused || stays_paused)) {
    if (!job->tables.empty()) {
      pg::Connection connection(*job->database);
      const std::vector<TableSpec> present = present_tables(connection, job->tables);
      start_anew(*store, *job, connection, present, present, Start{});
    }
    store->open_job(saved.id, state::Store::Role::guest)->append({.last_tick = now()});
  }
  const bool changed = store->commands().set_paused(saved.id, false);
  if (stays_paused) {
    throw Error(fmt::format("job \"{}\" stays paused, since it has enabled = false", job->name),
                "take that out of the configuration, and reload");
  }
  fmt::print("job \"{}\" is {}\n", job->name, changed ? "resumed" : "not paused");
  const auto job_store = store->open_job(saved.id, state::Store::Role::guest);
  for (const auto& [name, sink] : saved.sinks) {
    if (!sink.removed && job_store->open_sink(sink.id)->place().paused)
      fmt::print("its sink \"{0}\" stays paused until `rowcall resume {1} --sink {0}`\n", name, job->name);
  }
  return Exit::ok;
}

Exit reset_command(const Arguments& arguments) {
  if (arguments.has("accept")) return accept_command(arguments);
  const Config config = arguments.config(Secrets::required);
  const auto job = job_named(config, arguments.operands[0]);
  const Start start = Start::parse(*arguments.value("to"));
  if (!chosen_table(*job, arguments.value("table")))
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no table", job->name));
  pg::Connection connection(*job->database);
  const std::vector<TableSpec> present = present_tables(connection, job->tables);
  const std::vector<TableSpec> chosen = chosen_tables(*job, present, arguments.value("table"));
  if (chosen.size() > 1 && start.kind == Start::Kind::value) {
    throw ExitError(Exit::usage,
                    fmt::format("job \"{}\" has several tables, each with its own cursor", job->name),
                    "say which one with --table");
  }

  const auto store = state::Store::open_configured(config);
  store->commands().begin_reset(*job, true);
  start_anew(*store, *job, connection, present, chosen, start);
  return Exit::ok;
}

}  // namespace rowcall
