#include "agent/state/event_codec.hpp"
#include "agent/state/sqlite/backend.hpp"
#include "core/settings/secret.hpp"

namespace rowcall::state {

class SqliteSinkStore : public SinkStore {
 public:
  SqliteSinkStore(SqliteJobStore& job, std::int64_t sink) : job_(job), state_(job.state_), sink_(sink) {}

  SinkPlace place() override { return read_place(state_, sink_); }

  std::list<Run> read_log(std::int64_t position) override {
    const auto end = state_.integer("SELECT log_end FROM jobs WHERE id = ?", job_.job_);
    if (end <= position) return {};
    std::list<Run> runs = read_chunk(state_, job_.job_, position);
    if (runs.empty() || runs.front().position != position) {
      // `discard` may have moved the sink on, which lets the log be trimmed.
      if (place().has_passed(position)) throw Superseded();
      throw state_.damaged("a part of the log is missing");
    }
    if (runs.back().position >= job_.synced_end_) {
      state_.sync();
      job_.synced_end_ = *end;
    }
    return runs;
  }

  DueRuns due_runs(const DueQuery& query) override {
    constexpr std::size_t most_bytes = std::size_t{4} << 20;
    const Transaction snapshot(state_, Transaction::Mode::read);
    DueRuns due;
    std::set<std::int64_t> given;
#define RUN_ROW \
  "SELECT position, event, since, tries, error, duration, failed OR due > ?2 FROM runs WHERE sink = ?1 "
    auto rows = state_.query(
        query.by_position ? RUN_ROW "ORDER BY position" : RUN_ROW "AND due <= ?2 ORDER BY due, position",
        sink_, query.time);
#undef RUN_ROW
    for (std::size_t bytes = 0; due.runs.size() < query.most && bytes < most_bytes && rows.next();) {
      if (query.except.contains(rows.integer(0))) continue;
      if (rows.integer(6) != 0) break;
      bytes += rows.view(1).size();
      given.insert(rows.integer(0));
      due.runs.push_back({.position = rows.integer(0),
                          .event = EventReader(rows.view(1)).next(),
                          .since = rows.time(2),
                          .tries = static_cast<int>(rows.integer(3)),
                          .saved = true,
                          .error = rows.text(4),
                          .duration = Duration(rows.integer(5))});
    }
    for (auto all = state_.query("SELECT position FROM runs WHERE sink = ? ORDER BY position", sink_);
         !due.first_other && all.next();) {
      if (!query.except.contains(all.integer(0)) && !given.contains(all.integer(0)))
        due.first_other = all.integer(0);
    }
    if (auto next = state_.query("SELECT min(due) FROM runs WHERE sink = ? AND due > ?", sink_, query.time);
        next.next())
      due.next_due = next.maybe_time(0);
    due.any_waiting = state_.integer("SELECT 1 FROM runs WHERE sink = ? AND failed = 0", sink_).has_value();
    return due;
  }

  std::map<std::string, std::int64_t> first_waiting(const std::set<std::string>& groups) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    std::map<std::string, std::int64_t> found;
    for (const std::string& group : groups) {
      const auto first = state_.integer(
          "SELECT min(position) FROM runs INDEXED BY runs_of_entity WHERE sink = ? AND entity = ? AND NOT "
          "failed",
          sink_, Blob{group});
      if (first) found.emplace(group, *first);
    }
    return found;
  }

  void acknowledge(const Acknowledgement& progress, std::span<const FinishedRun> finished) override {
    Transaction transaction(state_);
    job_.require_ownership();
    const SinkPlace before = place();
    SinkPlace after = progress.place;
    after.passed.add_range(after.position, before.position);
    after.passed.add_all(before.passed, after.position);
    after.position = after.passed.skip_from(after.position);
    write_place(state_, sink_, after);
    count_runs(state_, sink_, progress.tally, finished);

    std::set<std::string> groups;
    for (const Run& run : progress.kept) {
      groups.insert(group_of(run.event));
      if (run.saved || !before.has_passed(run.position)) keep(run);
    }
    for (const Run& run : progress.removed) {
      groups.insert(group_of(run.event));
      state_.execute("DELETE FROM runs WHERE sink = ? AND position = ?", sink_, run.position);
    }
    for (const auto& group : groups) promote_first_waiting(state_, sink_, group, progress.time);
    if (after.position != before.position) trim_log(state_, job_.job_);
    transaction.commit();
  }

  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    std::vector<std::optional<std::string>> values;
    for (const std::string& key : keys) {
      auto row = state_.query("SELECT value FROM memories WHERE sink = ? AND key = ?", sink_, Blob{key});
      values.push_back(row.next() ? std::optional(row.text(0)) : std::nullopt);
    }
    return values;
  }

  void remember(const std::vector<std::pair<std::string, std::optional<std::string>>>& values) override {
    Transaction transaction(state_);
    job_.require_ownership();
    for (const auto& [key, value] : values) {
      if (value)
        state_.execute("INSERT OR REPLACE INTO memories VALUES (?, ?, ?)", sink_, Blob{key}, Blob{*value});
      if (!value) state_.execute("DELETE FROM memories WHERE sink = ? AND key = ?", sink_, Blob{key});
    }
    transaction.commit();
  }

 private:
  void keep(const Run& run) {
    if (run.saved) {
      state_.execute(
          "UPDATE runs SET failed = ?, tries = ?, due = ?, error = ?, duration = ? "
          "WHERE sink = ? AND position = ?",
          run.failed, run.tries, run.due, redact(run.error), run.duration, sink_, run.position);
      if (run.event_has_changed) {
        state_.execute("UPDATE runs SET event = ? WHERE sink = ? AND position = ?", Blob{encode(run.event)},
                       sink_, run.position);
      }
      return;
    }
    const std::string event = encode(run.event);
    state_.execute("INSERT INTO runs VALUES (?, ?, ?, nullif(?, x''), ?, ?, ?, ?, ?, ?, ?, ?)", sink_,
                   run.position, run.event.id.text(), Blob{group_of(run.event)}, run.failed, run.tries,
                   run.due, run.since, redact(run.error), run.duration, std::ssize(event), Blob{event});
  }

  SqliteJobStore& job_;
  File& state_;
  const std::int64_t sink_;
};

std::unique_ptr<SinkStore> SqliteJobStore::open_sink(std::int64_t sink) {
  return std::make_unique<SqliteSinkStore>(*this, sink);
}

SinkPlace read_place(Sqlite& state, std::int64_t sink) {
  auto row =
      state.query("SELECT position, passed, running, outage, not_before FROM sinks WHERE id = ?", sink);
  if (!row.next()) throw Superseded();
  return {row.integer(0), LogPositions(decode_numbers(row.view(1))),
          LogPositions(decode_numbers(row.view(2))), row.text(3), row.maybe_time(4)};
}

void write_place(Sqlite& state, std::int64_t sink, const SinkPlace& place) {
  state.execute(
      "UPDATE sinks SET position = ?, passed = ?, running = ?, outage = ?, not_before = ? WHERE id = ?",
      place.position, Blob{encode(place.passed.bounds())}, Blob{encode(place.running.bounds())}, place.outage,
      place.not_before, sink);
}

void count_runs(Sqlite& state, std::int64_t sink, const Tally& tally, std::span<const FinishedRun> finished) {
  state.execute(
      "UPDATE sinks SET delivered = delivered + ?, failed = failed + ?, skipped = skipped + ? WHERE id = ?",
      tally.delivered, tally.failed, tally.skipped, sink);
  if (finished.empty()) return;
  std::int64_t number = state.integer("SELECT max(number) FROM finished WHERE sink = ?", sink).value_or(0);
  for (const FinishedRun& run : finished.last(std::min(finished.size(), finished_runs_kept))) {
    state.execute("INSERT INTO finished VALUES (?, ?, ?, ?, ?, ?, ?, ?)", sink, ++number, run.id.text(),
                  run.skipped, run.tries, redact(run.reason), run.duration, run.time);
  }
  state.execute("DELETE FROM finished WHERE sink = ? AND number <= ?", sink,
                number - static_cast<std::int64_t>(finished_runs_kept));
}

void promote_first_waiting(Sqlite& state, std::int64_t sink, const std::string& group, Time time) {
  state.execute(
      "UPDATE runs SET due = ?3 WHERE sink = ?1 AND due IS NULL AND position = (SELECT min(position) "
      "FROM runs INDEXED BY runs_of_entity WHERE sink = ?1 AND entity = ?2 AND NOT failed)",
      sink, Blob{group}, time);
}

}  // namespace rowcall::state
