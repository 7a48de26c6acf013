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

// Those that no other goes before. Their later steps follow by themselves.
std::vector<const SinkConfig*> sinks_to_replay(const JobConfig& job,
                                               const std::optional<std::string>& wanted) {
  if (!wanted) {
    std::vector<const SinkConfig*> sinks = sinks_in_order_of_steps(job);
    std::erase_if(sinks, [](const SinkConfig* sink) { return !sink->after.empty(); });
    return sinks;
  }
  const SinkConfig& first = sink_named(job, *wanted);
  if (!first.after.empty()) {
    throw ExitError(Exit::usage, fmt::format(R"(sink "{}" runs only after sink "{}")", *wanted, first.after),
                    "name that one; its later steps follow");
  }
  return {&first};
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

  void say_that_it_waits(const std::string& why) {
    if (std::exchange(has_waited_, true)) return;
    log::write(log::Level::info, {job_},
               fmt::format("the replay waits after {}, since {}", count_of(progress_.rows, "row"), why),
               "it goes on as `rowcall run` delivers");
  }

 private:
  std::string job_;
  PollProgress progress_{Stopwatch::now()};
  ProgressLine line_;
  Stopwatch::time_point logged_ = Stopwatch::now();
  bool has_waited_ = false;
};

// Gives the pages of a replay to its sinks.
class ReplayQueue {
 public:
  ReplayQueue(const JobConfig& job, const state::SavedJob& saved, state::JobStore& store,
              const std::vector<const SinkConfig*>& sinks)
      : job_(job), store_(store), cancelled_replays_(saved.cancelled_replays), bytes_(store.replay_bytes()) {
    for (const SinkConfig* sink : sinks) {
      sinks_.push_back(saved.sinks.at(sink->name).id);
      std::ranges::move(with_later_steps(job, sink->name), std::back_inserter(all_steps_));
    }
  }

  // Throws Error once the replay is cancelled.
  void add(Replay::Page page, ReplayProgress& progress) {
    while (const auto why = lack_of_room()) {
      progress.say_that_it_waits(*why);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
      progress.add(0);
    }
    if (!page.rows.rows.empty() && !store_.queue_replay(sinks_, page.rows, cancelled_replays_))
      throw Error("the replay has been cancelled");
    for (const state::RefillRow& row : page.rows.rows) bytes_ += std::ssize(row.row) * std::ssize(sinks_);
    state::Append faulty;
    for (Event& event : page.faulty) {
      event.only_sinks = all_steps_;
      faulty.entries.push_back({std::move(event)});
    }
    if (!faulty.entries.empty()) store_.append(std::move(faulty));
  }

 private:
  std::optional<std::string> lack_of_room() {
    if (store_.room(INT64_MAX) == state::Room::disk_nearly_full)
      return "the state file's disk is nearly full";
    if (bytes_ >= job_.max_backlog) bytes_ = store_.replay_bytes();
    if (bytes_ < job_.max_backlog) return std::nullopt;
    return "the rows that are queued have reached max_backlog of " + format_size(job_.max_backlog);
  }

  const JobConfig& job_;
  state::JobStore& store_;
  const std::int64_t cancelled_replays_;
  std::int64_t bytes_;  // At most about so many are queued.
  std::vector<std::int64_t> sinks_;
  std::vector<std::string> all_steps_;
};

// Without a queue it only counts.
std::int64_t replay_tables(const JobConfig& job, const Arguments& arguments, state::JobStore& store,
                           ReplayQueue* queue) {
  DatabaseAccess database(*job.database);
  const std::vector<TableSpec> present = present_tables(*DatabaseAccess::Loan(database), job.tables);
  ReplayProgress progress(job.name);
  for (const TableSpec& table : chosen_tables(job, present, arguments.value("table"))) {
    if (!store.table_id(table.name.text())) store.save_listing(job.tables, present);
    try {
      for (Replay replay(job, store, database, table, *arguments.value("where")); replay.has_more();) {
        Replay::Page page = replay.next_page();
        const std::int64_t rows = std::ssize(page.rows.rows) + std::ssize(page.faulty);
        if (queue != nullptr) queue->add(std::move(page), progress);
        progress.add(rows);
      }
    } catch (const Error& failure) {
      const bool has_queued = queue != nullptr && progress.rows() > 0;
      throw Error(fmt::format("cannot replay {}{}: {}", table.name.text(),
                              has_queued ? " after " + count_of(progress.rows(), "queued row") : "",
                              reason_of(failure).reveal()),
                  failure.hint());
    }
  }
  return progress.rows();
}

Exit cancel_replay(const Arguments& arguments) {
  if (arguments.has("where") || arguments.has("table") || arguments.has("dry-run"))
    throw ExitError(Exit::usage, "replay --cancel takes no other option than --sink");
  const Config config = arguments.config(Secrets::unused);
  const auto job = job_named(config, arguments.operands[0]);
  sinks_to_replay(*job, arguments.value("sink"));
  const auto store = state::Store::open_configured(config);
  const std::int64_t runs = store->commands().cancel_replays({job->name, arguments.value("sink")});
  fmt::print("{} cancelled\n", count_of(runs, "run"));
  return Exit::ok;
}

}  // namespace

Exit replay_command(const Arguments& arguments) {
  if (arguments.has("cancel")) return cancel_replay(arguments);
  if (is_blank(arguments.value("where").value_or("")))
    throw ExitError(Exit::usage, "replay needs --where", "to send every row again, give --where true");
  const Config config = arguments.config();
  const auto job = job_named(config, arguments.operands[0]);
  if (job->tables.empty())
    throw ExitError(Exit::usage, fmt::format("job \"{}\" has no table to replay", job->name));
  const std::vector<const SinkConfig*> sinks = sinks_to_replay(*job, arguments.value("sink"));
  const bool is_dry = arguments.has("dry-run");
  const auto store = is_dry ? state::Store::temporary() : state::Store::open_configured(config);
  const state::SavedJob saved = store->known_job_with_sinks(*job);
  const auto job_store = store->open_job(saved.id, state::Store::Role::guest);
  ReplayQueue queue(*job, saved, *job_store, sinks);
  const std::int64_t rows = replay_tables(*job, arguments, *job_store, is_dry ? nullptr : &queue);
  fmt::print("{} {}\n", count_of(rows, "row"), is_dry ? "would be sent" : "queued");
  if (is_dry) return Exit::ok;
  if (const auto awaited = what_runs_await(config, *store, *job, saved); awaited && rows > 0)
    log::write(log::Level::info, {job->name}, "the runs wait " + *awaited);
  return Exit::ok;
}

}  // namespace rowcall
