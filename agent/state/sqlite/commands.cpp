#include <fmt/core.h>

#include <utility>

#include "agent/state/event_codec.hpp"
#include "agent/state/history_codec.hpp"
#include "agent/state/sqlite/backend.hpp"
#include "agent/state/sqlite/history.hpp"
#include "agent/state/sqlite/steps.hpp"

// What the commands, the console and the service's upkeep do to the state file.
namespace rowcall::state {
namespace {

constexpr auto durable = Transaction::Mode::durable;

// The saved runs of a sink that one transaction changes: those from `first` to `last`.
struct RunRange {
  std::int64_t sink = 0;
  std::int64_t first = 0;
  std::int64_t last = INT64_MAX;
};

// Goes through the sink's present runs, with a transaction for each range, while the action gives true.
void in_steps(File& state, std::int64_t sink, const auto& action) {
  // A run may also change a page of an index that no other run of the step does.
  constexpr std::int64_t index_bytes = 4096;
  const std::int64_t end = state.integer("SELECT max(position) FROM runs WHERE sink = ?", sink).value_or(0);
  for (RunRange range{sink}; end > 0; range.first = range.last + 1) {
    state.make_room_for_a_step();
    Transaction transaction(state);
    range.last = end;
    std::int64_t left = state.bytes_per_step();
    for (auto rows = state.query(
             "SELECT position, bytes FROM runs WHERE sink = ? AND position >= ? ORDER BY position", sink,
             range.first);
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
void change_runs(File& state, const RunChoice& choice, const auto& action) {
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
    if (!choice.id) in_steps(state, sink, [&](const RunRange& range) { return action(job->id, range); });
  }
  Transaction transaction(state, durable);
  for (const std::int64_t sink : sinks) action(job->id, RunRange{sink, 0, choice.id ? INT64_MAX : 0});
  state.execute("UPDATE jobs SET command_revision = command_revision + 1 WHERE id = ?", job->id);
  transaction.commit();
}

void delete_runs(File& state, const std::vector<std::int64_t>& sinks) {
  for (const std::int64_t sink : sinks) {
    in_steps(state, sink, [&](const RunRange& range) {
      state.execute("DELETE FROM runs WHERE sink = ? AND position <= ?", sink, range.last);
      return true;
    });
    drop_history_of(state, sink);
  }
}

// A run that is finished must not be taken for one that waits.
void remove_done(Sqlite& state, std::int64_t sink) {
  SinkPlace place = read_place(state, sink);
  if (place.done.empty()) return;
  for (const auto& group : remove_runs(state, sink, std::exchange(place.done, {})))
    promote_first_waiting(state, sink, group, now());
  write_place(state, sink, place);
}

// The runs that a sink gives up, by position.
using Discarded = std::map<std::int64_t, FinishedRun>;

FinishedRun discarded_run(const Event& event, Attempts attempts = {}) {
  FinishedRun run = finished_run(event, std::move(attempts), now());
  run.skipped = true;
  run.reason = "discarded";
  return run;
}

Discarded find_in_log(Sqlite& state, std::int64_t job, std::int64_t sink, EventId id) {
  const SinkPlace place = read_place(state, sink);
  for (auto chunk = read_chunk(state, job, place.position); !chunk.empty();
       chunk = read_chunk(state, job, chunk.back().position + 1)) {
    for (const Run& run : chunk) {
      if (run.event.id != id || place.has_passed(run.position)) continue;
      if (place.running.contains(run.position) && AgentLock::is_held(state.file()))
        throw Error(fmt::format("a try of {} is in flight", id.text()), "discard it once that has ended");
      return {{run.position, discarded_run(run.event)}};
    }
  }
  return {};
}

// Gives up those of the runs that the sink has not finished, and their later steps.
void discard(File& state, std::int64_t job, std::int64_t sink, Discarded runs) {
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
  move_place(state, job, sink, from, place);
  count_runs(state, sink, {.skipped = std::ssize(finished)}, finished);
  for (const std::int64_t later : later_sinks(state, sink)) discard(state, job, later, runs);
}

void forget_sink(Sqlite& state, std::int64_t sink) {
  // The backlog's trigger finds the job through the sink, so the runs and answers go first.
  state.execute("DELETE FROM runs WHERE sink = ?", sink);
  state.execute("DELETE FROM answers WHERE sink = ?", sink);
  if (const auto job = state.integer("DELETE FROM sinks WHERE id = ? RETURNING job", sink))
    trim_log(state, *job);
}

}  // namespace

std::int64_t SqliteStore::retry_runs(const RunChoice& choice) {
  std::int64_t count = 0;
  bool lacks_room = false;
  change_runs(*file_, choice, [&](std::int64_t /*job*/, const RunRange& range) {
    file_->execute("UPDATE sinks SET not_before = NULL WHERE id = ?", range.sink);
    // A run that is due takes more room in the indexes than one that has failed.
    if (count > 0 && range.first > 0 && !file_->has_room_for_a_step()) {
      lacks_room = true;
      return false;
    }
    remove_done(*file_, range.sink);
    count += file_->execute(
        "UPDATE runs SET due = ?2, since = ?2, tries = iif(failed, 0, tries), blamed = blamed AND NOT "
        "failed, "
        "failed = 0 WHERE sink = ?1 AND (+failed = 1 OR +due > ?2) AND event_id = coalesce(?3, event_id) "
        "AND position BETWEEN ?4 AND ?5",
        range.sink, now(), choice.id, range.first, range.last);
    return true;
  });
  if (!lacks_room) return count;
  throw Failure(
      fmt::format("only {} runs are queued again, since the disk of {} is nearly full", count, location()),
      "repeat the command once those are delivered");
}

std::int64_t SqliteStore::discard_runs(const RunChoice& choice) {
  std::int64_t count = 0;
  const std::optional<EventId> id = EventId::parse(choice.id.value_or(""));
  change_runs(*file_, choice, [&](std::int64_t job, const RunRange& range) {
    remove_done(*file_, range.sink);
    Discarded runs;
    for (auto rows = file_->query(
             "SELECT position, event, tries, duration, attempts, error FROM runs WHERE sink = ?1 AND "
             "iif(?2 IS NULL, failed = 1, event_id = ?2) AND position BETWEEN ?3 AND ?4",
             range.sink, choice.id, range.first, range.last);
         rows.next();) {
      FinishedRun& run = runs[rows.integer(0)] =
          discarded_run(EventReader(rows.view(1)).next(), decode_attempts(rows.view(4), rows.view(5)));
      run.tries = static_cast<int>(rows.integer(2));
      run.duration = Duration(rows.integer(3));
    }
    if (runs.empty() && id) runs = find_in_log(*file_, job, range.sink, *id);
    count += std::ssize(runs);
    discard(*file_, job, range.sink, std::move(runs));
    return true;
  });
  return count;
}

bool SqliteStore::set_paused(std::int64_t job, bool paused) {
  Transaction transaction(*file_, durable);
  const std::int64_t changed = file_->execute(
      "UPDATE jobs SET paused = ?1, catching_up = 1, command_revision = command_revision + 1 "
      "WHERE id = ?2 AND paused <> ?1",
      paused, job);
  if (changed > 0) file_->execute("UPDATE health SET excused_at = ? WHERE job = ?", now(), job);
  transaction.commit();
  return changed > 0;
}

void SqliteStore::end_reset(std::int64_t job) {
  Transaction transaction(*file_, durable);
  file_->execute(
      "INSERT OR REPLACE INTO health SELECT job, 'ok', '', '', last_poll, NULL, 0, NULL, NULL, ?1, ?1 "
      "FROM health WHERE job = ?2 AND state = 'stopped'",
      now(), job);
  // A poll that was under way may have caught up with the old cursor.
  file_->execute("UPDATE jobs SET catching_up = 1, command_revision = command_revision + 1 WHERE id = ?",
                 job);
  transaction.commit();
}

bool SqliteStore::rename_job(std::int64_t job, const std::string& name) {
  Transaction transaction(*file_, durable);
  // A reload before the rename has given the new name a cursor, which is worth nothing until it has fired.
  if (file_->integer("DELETE FROM jobs WHERE name = ? RETURNING next_number", name) > 1) return false;
  file_->execute("UPDATE jobs SET name = ? WHERE id = ?", name, job);
  transaction.commit();
  return true;
}

void SqliteStore::forget(std::int64_t job, std::optional<std::int64_t> only_sink) {
  delete_runs(*file_,
              file_->integers("SELECT id FROM sinks WHERE iif(?2, id = ?2, job = ?1)", job, only_sink));
  Transaction transaction(*file_, durable);
  if (only_sink) forget_sink(*file_, *only_sink);
  if (!only_sink) file_->execute("DELETE FROM jobs WHERE id = ?", job);
  transaction.commit();
}

std::vector<std::string> SqliteStore::drop_older_than(Time limit) {
  File& state = *file_;
  delete_runs(state, state.integers("SELECT s.id FROM sinks s JOIN jobs j ON j.id = s.job "
                                    "WHERE s.removed_at < ?1 OR j.removed_at < ?1",
                                    limit));
  expire_history(state, limit);
  Transaction transaction(state);
  std::vector<std::string> dropped;
  for (auto rows = state.query("DELETE FROM jobs WHERE removed_at < ? RETURNING name", limit); rows.next();) {
    dropped.push_back(fmt::format("job \"{}\"", rows.view(0)));
  }
  std::vector<std::int64_t> sinks;
  for (auto rows = state.query(
           "SELECT s.id, s.name, j.name FROM sinks s JOIN jobs j ON j.id = s.job WHERE s.removed_at < ?",
           limit);
       rows.next();) {
    sinks.push_back(rows.integer(0));
    dropped.push_back(fmt::format("sink \"{}\" of job \"{}\"", rows.view(1), rows.view(2)));
  }
  for (const std::int64_t sink : sinks) forget_sink(state, sink);
  state.execute("DELETE FROM tables WHERE removed_at < ?", limit);
  state.execute("DELETE FROM idempotency_keys WHERE time < ?", limit);
  state.execute("DELETE FROM writes WHERE time < ?", limit);
  state.execute("DELETE FROM cause_rows WHERE time < ?", limit);
  transaction.commit();
  return dropped;
}

void SqliteStore::shorten_waits(Duration step) {
  Transaction transaction(*file_);
  file_->execute("UPDATE runs SET due = due - ? WHERE due NOT NULL", step);
  file_->execute("UPDATE sinks SET not_before = not_before - ?1, last_sent = last_sent - ?1", step);
  file_->execute("UPDATE timers SET due = due - ? WHERE kind = ?", step,
                 static_cast<std::int64_t>(Destination::debouncing));
  transaction.commit();
}

}  // namespace rowcall::state
