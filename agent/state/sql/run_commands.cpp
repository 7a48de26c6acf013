#include "agent/state/sql/run_commands.hpp"

#include <fmt/core.h>

#include <utility>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/sql/overtaking.hpp"
#include "agent/state/sql/registration.hpp"
#include "agent/state/sql/steps.hpp"
#include "core/text.hpp"

// The commands that change runs. Each goes through them in steps, since there may be millions.
namespace rowcall::state {
namespace {

// The saved runs of a sink that one transaction changes: those from `first` to `last`.
struct RunRange {
  std::int64_t sink = 0;
  std::int64_t first = 0;
  std::int64_t last = INT64_MAX;
};

// Goes through the sink's present runs, with a transaction for each range, while the action gives true.
void in_steps(Engine& state, std::int64_t job, std::int64_t sink, const auto& action) {
  // A run may also change a page of an index that no other run of the step does.
  constexpr std::int64_t index_bytes = 4096;
  const std::int64_t end = state.integer("SELECT max(position) FROM runs WHERE sink = ?", sink).value_or(0);
  for (RunRange range{sink}; end > 0; range.first = range.last + 1) {
    state.disk().make_room_for_a_step();
    Transaction transaction(state, Scope::of_job(job));
    range.last = end;
    std::int64_t left = state.disk().bytes_per_step();
    for (auto rows =
             state.scan("SELECT position, bytes FROM runs WHERE sink = ? AND position >= ? ORDER BY position",
                        sink, range.first);
         left > 0 && rows.next();) {
      left -= rows.integer(1) + index_bytes;
      if (left <= 0) range.last = rows.integer(0);
    }
    if (!action(range)) return;
    transaction.commit();
    if (range.last >= end) return;
  }
}

// Applies the action to the runs of each chosen sink, and then tells the service.
void change_runs(Engine& state, const RunChoice& choice, const auto& action) {
  const std::optional<SavedJob> job = [&] {
    const Transaction snapshot(state, Transaction::Mode::read);
    return read_job(state, choice.job);
  }();
  if (!job) return;
  std::vector<std::int64_t> sinks;
  for (const auto& [name, sink] : job->sinks) {
    if (choice.sink.value_or(name) == name) sinks.push_back(sink.id);
  }
  for (const std::int64_t sink : sinks) {
    if (!choice.id)
      in_steps(state, job->id, sink, [&](const RunRange& range) { return action(job->id, range); });
  }
  Transaction transaction(state, Transaction::Mode::command, Scope::of_job(job->id));
  for (const std::int64_t sink : sinks) action(job->id, RunRange{sink, 0, choice.id ? INT64_MAX : 0});
  state.execute("UPDATE jobs SET command_revision = command_revision + 1 WHERE id = ?", job->id);
  transaction.commit();
}

// A run that is finished must not be taken for one that waits.
void remove_done(Engine& state, std::int64_t sink) {
  SinkPlace place = read_place(state, sink);
  if (place.done.empty()) return;
  for (const auto& group : remove_runs(state, sink, std::exchange(place.done, {})))
    promote_first_waiting(state, sink, group, now());
  write_place(state, sink, place);
}

// The runs that a sink gives up, by position.
using Discarded = std::map<std::int64_t, FinishedRun>;

FinishedRun discarded_run(const Event& event, Attempts attempts = {}) {
  // To discard a run is the way to be rid of its row, which those words may quote.
  drop_outside_words(attempts);
  FinishedRun run = finished_run(event, std::move(attempts), now());
  run.skipped = true;
  run.reason = "discarded";
  return run;
}

// Goes through the sink's runs in the log, while the action gives true.
void for_each_logged_run(Engine& state, std::int64_t job, const SinkPlace& place, const auto& action) {
  for (auto chunk = read_chunk(state, job, place.position); !chunk.empty();
       chunk = read_chunk(state, job, chunk.back().position + 1)) {
    for (const Run& run : chunk) {
      if (!place.has_passed(run.position) && !action(run)) return;
    }
  }
}

Discarded find_in_log(Engine& state, std::int64_t job, std::int64_t sink, EventId id) {
  const SinkPlace place = read_place(state, sink);
  Discarded found;
  for_each_logged_run(state, job, place, [&](const Run& run) {
    if (run.event.id != id) return true;
    found[run.position] = discarded_run(run.event);
    return false;
  });
  return found;
}

// Gives up those of the runs that the sink has not finished, and their later steps.
void discard(Engine& state, std::int64_t job, std::int64_t sink, Discarded runs) {
  SinkPlace place = read_place(state, sink);
  std::erase_if(runs, [&](const auto& run) { return !is_unfinished(state, sink, place, run.first); });
  if (runs.empty()) return;
  const std::int64_t from = place.position;
  LogPositions positions;
  std::vector<FinishedRun> finished;
  for (auto& [position, run] : runs) {
    place.pass(position);
    positions.add(position);
    finished.push_back(run);
    // The later steps have not been tried.
    run.tries = 0;
    run.duration = {};
    run.attempts.clear();
  }
  for (const auto& group : remove_runs(state, sink, positions))
    promote_first_waiting(state, sink, group, now());
  move_place(state, job, sink, from, place,
             {{.skipped = std::ssize(finished)}, add_to_history(state, sink, finished)});
  for (const std::int64_t later : later_sinks(state, sink)) discard(state, job, later, runs);
}

// The set's runs of this sink, without those whose try is in flight.
LogPositions idle_among(Engine& state, std::int64_t sink, const RunSet& set) {
  auto name = state.query("SELECT name FROM sinks WHERE id = ?", sink);
  const auto found = name.next() ? set.find(name.text(0)) : set.end();
  if (found == set.end()) return {};
  LogPositions positions = found->second;
  const SinkPlace place = read_place(state, sink);
  for (const auto& [first, end] : place.running.ranges()) {
    for (std::int64_t position = first; position < end; ++position) positions.remove(position);
  }
  return positions;
}

}  // namespace

void delete_runs(Engine& state, const std::vector<std::int64_t>& sinks) {
  for (const std::int64_t sink : sinks) {
    in_steps(state, job_of_sink(state, sink), sink, [&](const RunRange& range) {
      state.execute("DELETE FROM runs WHERE sink = ? AND position <= ?", sink, range.last);
      return true;
    });
    drop_history_of(state, sink);
  }
}

std::string Retried::why_left() const {
  return fmt::format(
      "{} left failed, since {} would undo a later event of the same row that has been delivered",
      count_of(overtaken, "overtaken run"), overtaken == 1 ? "it" : "each");
}

Retried Commands::retry_runs(const RunChoice& choice, const Config* config) {
  if (config != nullptr && !choice.overtaken) mark_across_jobs(state_, *config, choice.job);
  Retried retried;
  std::int64_t& count = retried.runs;
  bool lacks_room = false;
  change_runs(state_, choice, [&](std::int64_t /*job*/, const RunRange& range) {
    state_.execute("UPDATE sinks SET not_before = NULL WHERE id = ?", range.sink);
    // A run that is due takes more room in the indexes than one that has failed.
    if (count > 0 && range.first > 0 && !state_.disk().has_room_for_a_step()) {
      lacks_room = true;
      return false;
    }
    remove_done(state_, range.sink);
    if (!choice.overtaken) {
      retried.overtaken += *state_.integer(
          "SELECT count(*) FROM runs WHERE sink = ? AND +failed = 1 AND overtaken = 1 "
          "AND event_id = coalesce(?, event_id) AND position BETWEEN ? AND ?",
          range.sink, choice.id, range.first, range.last);
    }
    // The later steps of such a run are to follow it.
    if (choice.overtaken) {
      state_.execute(
          "UPDATE runs SET yields = 0 WHERE sink = ? AND +failed = ? AND event_id = coalesce(?, event_id) "
          "AND position BETWEEN ? AND ?",
          range.sink, run_awaits_first_step, choice.id, range.first, range.last);
    }
    // A later event may be in flight at this moment, so the run goes on yielding while it waits for its try.
    count += state_.changes(
        "UPDATE runs SET due = ?2, since = ?2, tries = CASE failed WHEN 0 THEN tries ELSE 0 END, "
        "blamed = CASE failed WHEN 0 THEN blamed ELSE 0 END, "
        "yields = ?6 * CASE failed WHEN 0 THEN yields ELSE 1 END, failed = 0 "
        "WHERE sink = ?1 AND (+failed = 1 AND ?6 * overtaken = 0 OR +due > ?2) "
        "AND event_id = coalesce(?3, event_id) AND position BETWEEN ?4 AND ?5",
        range.sink, now(), choice.id, range.first, range.last, !choice.overtaken);
    return true;
  });
  if (!lacks_room) return retried;
  throw Failure(fmt::format("only {} runs are queued again, since the disk of {} is nearly full", count,
                            state_.location()),
                "repeat the command once those are delivered");
}

std::int64_t Commands::discard_runs(const RunChoice& choice) {
  std::int64_t count = 0;
  const std::optional<EventId> id = EventId::parse(choice.id.value_or(""));
  change_runs(state_, choice, [&](std::int64_t job, const RunRange& range) {
    remove_done(state_, range.sink);
    const LogPositions chosen = choice.only ? idle_among(state_, range.sink, *choice.only) : LogPositions();
    Discarded runs;
    for (auto rows = state_.query(
             "SELECT position, event, tries, duration, attempts, error FROM runs WHERE sink = ?1 AND "
             "coalesce(event_id = ?2, failed = 1 OR ?6 = 1 AND failed = 0 AND tries > 0) "
             "AND position BETWEEN ?3 AND ?4 "
             "AND (?5 = 0 OR +failed = 1 AND overtaken = 1)",
             range.sink, choice.id, range.first, range.last, choice.overtaken, choice.only.has_value());
         rows.next();) {
      if (choice.only && !chosen.contains(rows.integer(0))) continue;
      FinishedRun& run = runs[rows.integer(0)] =
          discarded_run(EventReader(rows.view(1)).next(), decode_attempts(rows.view(4), rows.view(5)));
      run.tries = static_cast<int>(rows.integer(2));
      run.duration = Duration(rows.integer(3));
    }
    if (runs.empty() && id && !choice.overtaken) runs = find_in_log(state_, job, range.sink, *id);
    if (id && !runs.empty() && read_place(state_, range.sink).running.contains(runs.begin()->first) &&
        store_.is_in_use())
      throw Error(fmt::format("a try of {} is in flight", id->text()), "discard it once that has ended");
    count += std::ssize(runs);
    discard(state_, job, range.sink, std::move(runs));
    return true;
  });
  return count;
}

RunSet Commands::discardable_runs(const std::string& job, Discardable kind) {
  // The set has to fit into a request.
  std::size_t ranges_left = 20'000;
  RunSet set;
  const Transaction snapshot(state_, Transaction::Mode::read);
  const std::optional<SavedJob> saved = read_job(state_, job);
  if (!saved) return set;
  const bool is_retrying = kind == Discardable::retrying;
  for (const auto& [name, sink] : saved->sinks) {
    const SinkPlace place = read_place(state_, sink.id);
    LogPositions& positions = set[name];
    for (auto rows = state_.scan("SELECT position FROM runs WHERE sink = ? AND +failed = ? AND tries >= ? "
                                 "AND coalesce(overtaken, 0) >= ? ORDER BY position",
                                 sink.id, is_retrying ? run_waits : run_has_failed, is_retrying,
                                 kind == Discardable::overtaken);
         positions.ranges().size() < ranges_left && rows.next();) {
      if (!place.done.contains(rows.integer(0))) positions.add(rows.integer(0));
    }
    ranges_left -= positions.ranges().size();
  }
  return set;
}

std::int64_t Commands::cancel_replays(const RunChoice& choice) {
  std::int64_t count = 0;
  change_runs(state_, choice, [&](std::int64_t job, const RunRange& range) {
    remove_done(state_, range.sink);
    const SinkPlace place = read_place(state_, range.sink);
    const bool is_in_use = store_.is_in_use();
    const bool is_first_step = !state_.integer("SELECT first_sink FROM sinks WHERE id = ?", range.sink);
    Discarded runs;
    const auto add = [&](const Run& run) {
      if (is_first_step && run.event.source == EventSource::replay &&
          !(is_in_use && place.running.contains(run.position)))
        runs[run.position] = discarded_run(run.event);
      return true;
    };
    for (auto rows = state_.query(
             "SELECT position, event FROM runs WHERE sink = ? AND +failed = 0 AND position BETWEEN ? AND ?",
             range.sink, range.first, range.last);
         rows.next();)
      add({rows.integer(0), EventReader(rows.view(1)).next()});
    // The last step has no saved runs.
    if (range.last == 0) {
      for_each_logged_run(state_, job, place, add);
      for (const std::int64_t rows : state_.integers(
               "DELETE FROM refills WHERE sink = ? AND is_replay = 1 RETURNING count", range.sink))
        count += rows;
      state_.execute("UPDATE jobs SET cancelled_replays = cancelled_replays + 1 WHERE id = ?", job);
    }
    count += std::ssize(runs);
    discard(state_, job, range.sink, std::move(runs));
    return true;
  });
  return count;
}

}  // namespace rowcall::state
