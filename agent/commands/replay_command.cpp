#include <fmt/core.h>

#include <thread>

#include "agent/commands/state_options.hpp"
#include "agent/config/steps.hpp"
#include "agent/pipeline/replay.hpp"
#include "agent/service/progress_line.hpp"
#include "agent/state/store.hpp"
#include "core/settings/units.hpp"
#include "core/text.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {
namespace {

// The named sink and the steps that follow it. Empty for all sinks.
std::vector<std::string> sinks_to_replay(const JobConfig& job, const std::optional<std::string>& wanted) {
  if (!wanted) return {};
  const SinkConfig* first = job.find_sink(*wanted);
  if (first == nullptr) {
    std::string known;
    for (const auto& sink : job.sinks) known += (known.empty() ? "" : ", ") + sink->name;
    throw ExitError(Exit::usage, fmt::format(R"(job "{}" has no sink "{}")", job.name, *wanted),
                    "it has " + known);
  }
  if (!first->after.empty()) {
    throw ExitError(Exit::usage, fmt::format(R"(sink "{}" runs only after sink "{}")", *wanted, first->after),
                    "name that one; its later steps follow");
  }
  std::vector<std::string> names{*wanted};
  for (const SinkConfig* sink : sinks_in_order_of_steps(job)) {
    if (std::ranges::count(names, sink->after) > 0) names.push_back(sink->name);
  }
  return names;
}

// A terminal gets a line that changes, and a log one line every ten seconds.
class ReplayProgress {
 public:
  explicit ReplayProgress(std::string job) : job_(std::move(job)) {}

  std::int64_t rows() const { return progress_.rows; }
  void add(std::int64_t rows) {
    progress_.rows += rows;
    line_.show({{job_, progress_}});
    if (line_.is_wanted() || since(logged_) < std::chrono::seconds(10)) return;
    logged_ = Stopwatch::now();
    log::write(log::Level::info, {job_}, count_of(progress_.rows, "row") + " so far");
  }

  void wait_for_room(state::JobStore& store, std::int64_t max_backlog) {
    for (state::Room room = store.room(max_backlog); room != state::Room::enough;
         room = store.room(max_backlog)) {
      if (!std::exchange(has_waited_, true)) {
        log::write(log::Level::info, {job_},
                   fmt::format("the replay waits after {}, since {}", count_of(progress_.rows, "row"),
                               room == state::Room::backlog_full
                                   ? "the backlog has reached max_backlog of " + format_size(max_backlog)
                                   : "the state file's disk is nearly full"),
                   "it goes on as `rowcall run` delivers");
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      add(0);
    }
  }

 private:
  std::string job_;
  PollProgress progress_{Stopwatch::now()};
  ProgressLine line_;
  Stopwatch::time_point logged_ = Stopwatch::now();
  bool has_waited_ = false;
};

std::int64_t replay_tables(const JobConfig& job, const Arguments& arguments,
                           const std::vector<std::string>& sinks, state::JobStore& store) {
  const bool queues = !arguments.has("dry-run");
  DatabaseAccess database(*job.database);
  const std::vector<TableSpec> present = present_tables(*DatabaseAccess::Loan(database), job.tables);
  ReplayProgress progress(job.name);
  for (const TableSpec& table : chosen_tables(job, present, arguments.value("table"))) {
    if (!store.table_id(table.name.text())) store.save_listing(job.tables, present);
    try {
      for (Replay replay(job, store, database, table, *arguments.value("where"), sinks); replay.has_more();) {
        if (queues) progress.wait_for_room(store, job.max_backlog);
        progress.add(queues ? replay.queue_page() : replay.count_page());
      }
    } catch (const Error& failure) {
      const bool has_queued = queues && progress.rows() > 0;
      throw Error(fmt::format("cannot replay {}{}: {}", table.name.text(),
                              has_queued ? " after " + count_of(progress.rows(), "queued row") : "",
                              reason_of(failure).reveal()),
                  failure.hint());
    }
  }
  return progress.rows();
}

}  // namespace

Exit replay_command(const Arguments& arguments) {
  if (is_blank(arguments.value("where").value_or("")))
    throw ExitError(Exit::usage, "replay needs --where", "to send every row again, give --where true");
  const Config config = arguments.config();
  const auto job = job_named(config, arguments.operands[0]);
  if (job->tables.empty())
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no table to replay", job->name));
  const std::vector<std::string> sinks = sinks_to_replay(*job, arguments.value("sink"));
  const bool is_dry = arguments.has("dry-run");
  const auto store = is_dry ? state::Store::temporary() : state::Store::open_configured(config);
  const state::SavedJob saved = store->known_job(*job);
  const auto job_store = store->open_job(saved.id, state::Store::Role::guest);
  const std::int64_t rows = replay_tables(*job, arguments, sinks, *job_store);
  fmt::print("{} {}\n", count_of(rows, "row"), is_dry ? "would be sent" : "queued");
  if (is_dry) return Exit::ok;
  if (const auto awaited = what_runs_await(config, *store, *job, saved); awaited && rows > 0)
    log::write(log::Level::info, {job->name}, "the runs wait " + *awaited);
  return Exit::ok;
}

}  // namespace rowcall
