#include <algorithm>
#include <utility>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/sql/overtaking.hpp"
#include "agent/state/sql/refills.hpp"
#include "agent/state/sql/steps.hpp"
#include "core/settings/secret.hpp"

namespace rowcall::state {

#define RUN_ROW                                                               \
  "SELECT position, event, since, tries, error, duration, blamed, attempts, " \
  "CASE WHEN yields = 1 AND row_hash IS NOT NULL THEN 1 + overtaken ELSE 0 END"
// The saved runs of sink ?1 and group ?2 that have not failed.
#define WAITING_IN_GROUP                                                                             \
  "FROM runs {INDEXED BY runs_of_entity|} WHERE sink = ?1 AND hashed(entity) = hashed(?2) AND {NOT " \
  "failed|failed = 0}"

class SqlSinkStore : public SinkStore {
 public:
  SqlSinkStore(JobStore& job, std::int64_t sink) : job_(job), state_(job.state_), sink_(sink) {}

  SinkPlace place() override { return read_place(state_, sink_); }

  std::list<Run> read_log(std::int64_t position) override {
    if (std::list<Run> fresh = read_fresh_chunk(job_.number_, position); !fresh.empty()) return fresh;
    const auto end = state_.integer("SELECT log_end FROM jobs WHERE id = ?", job_.job_);
    if (end <= position) return {};
    std::list<Run> runs = read_chunk(state_, job_.job_, position);
    if (runs.empty() || runs.front().position != position) {
      // `discard` or another sink's refill may have moved this one on, which lets the log be trimmed.
      if (const std::int64_t moved_to = place().position; moved_to > position) return read_log(moved_to);
      throw state_.damaged("a part of the log is missing");
    }
    if (runs.back().position >= job_.synced_end_) {
      state_.sync();
      job_.synced_end_ = *end;
    }
    return runs;
  }

  std::vector<FirstStep> first_steps(const std::vector<std::int64_t>& positions) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    const FirstSteps steps(state_, sink_);
    const SinkPlace own = place();
    std::vector<FirstStep> found;
    std::size_t bytes = 0;
    // An answer may be large, so only a few are asked for at once.
    constexpr std::size_t at_once = 32;
    while (found.size() < positions.size()) {
      const auto rest = std::span(positions).subspan(found.size());
      for (FirstStep& step : steps.of(rest.first(std::min(at_once, rest.size())))) {
        found.push_back(own.has_passed(positions[found.size()]) ? FirstStep{FirstStep::State::discarded}
                                                                : std::move(step));
        if (const auto& answer = found.back().answer) bytes += answer->size();
        if (bytes >= most_bytes) return found;
      }
    }
    return found;
  }

  DueRuns due_runs(const DueQuery& query) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    DueRuns due;
    auto any = state_.query(
        "SELECT (SELECT min(due) FROM runs WHERE sink = ?1 AND due > ?2), "
        "EXISTS (SELECT 1 FROM runs WHERE sink = ?1 AND failed = 0), EXISTS (SELECT 1 FROM runs WHERE sink = "
        "?1)",
        sink_, query.time);
    any.next();
    due.next_due = any.maybe_time(0);
    due.any_waiting = any.integer(1) != 0;
    if (any.integer(2) != 0) add_due(query, due);
    due.held_bytes = held_bytes(state_, sink_);
    return due;
  }

  std::map<std::string, std::int64_t> first_waiting(const std::set<std::string>& groups,
                                                    const std::set<std::int64_t>& except) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    std::map<std::string, std::int64_t> found;
    const auto ask = [&](const std::string& group) {
      return state_.query("SELECT position " WAITING_IN_GROUP " ORDER BY position LIMIT ?3", sink_,
                          Blob{group}, except.size() + 1);
    };
    state_.query_each(groups, ask, [&](const std::string& group, Query& rows) {
      while (!found.contains(group) && rows.next()) {
        if (!except.contains(rows.integer(0))) found.emplace(group, rows.integer(0));
      }
    });
    return found;
  }

  void acknowledge(const Acknowledgement& progress, std::span<const FinishedRun> finished) override {
    Transaction transaction(state_, Scope::of_job(job_.job_));
    job_.require_ownership();
    // The history makes its own room, so it comes before the growth is measured.
    const Counted counted{progress.tally, add_to_history(state_, sink_, finished)};
    const bool may_grow = !progress.kept.empty() || !progress.steps.empty();
    const std::int64_t size_before = may_grow ? state_.disk().size_of_state() : 0;
    const SinkPlace before = place();
    SinkPlace after = progress.place;
    if (after.running != before.running) require_undiscarded(after.running, before);
    after.passed.add_range(after.position, before.position);
    after.passed.add_all(before.passed, after.position);
    after.position = after.passed.skip_from(after.position);
    if (!after.done.empty()) after.done.add_all(before.done, 0);
    LogPositions removed = after.done.empty() ? before.done : LogPositions();
    for (const Run& run : progress.removed) {
      removed.add(run.position);
      after.done.remove(run.position);
    }
    // On a small disk, a large batch's runs do not fit into one transaction.
    const bool removes_in_steps = removed.size() > state_.disk().runs_per_step();
    if (removes_in_steps) after.done.add_all(std::exchange(removed, {}), 0);

    std::set<std::string> groups = remove_runs(state_, sink_, removed);
    std::optional<FirstSteps> first_steps;
    for (const Run& run : progress.kept) {
      groups.insert(group_of(run.event));
      if (!run.saved && before.has_passed(run.position)) continue;
      // The first step may have ended since the worker has looked.
      if (run.first_step.is_pending() && !first_steps) first_steps.emplace(state_, sink_);
      keep(run, run.first_step.is_pending() && first_steps && first_steps->of(run.position).is_pending(),
           progress.time);
      if (run.yields == Run::Yields::now) mark_overtaken(state_, sink_, run.position);
    }
    if (progress.wakes_put_off_runs)
      state_.execute("UPDATE runs SET due = ?2 WHERE sink = ?1 AND due > ?2 AND tries = 0", sink_,
                     progress.time);
    overtaking_.mark(finished);
    for (const Refill& refill : progress.refills) add_refill(state_, sink_, refill);
    for (const auto& group : groups) promote_first_waiting(state_, sink_, group, progress.time);
    move_place(state_, job_.job_, sink_, before.position, after, counted);
    hand_on(state_, sink_, progress.steps, progress.time);
    if (may_grow) state_.disk().require_room(state_.disk().size_of_state() - size_before);
    transaction.commit();
    while (removes_in_steps && remove_some_done(progress.time)) {
    }
  }

  LogPositions overtaken_by(const std::vector<std::string>& jobs, const std::list<Run>& runs) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    if (!runs.empty()) {
      search_ = std::make_unique<SharerSearch>(state_, sink_);
      for (const Run& run : runs) search_->watch(run.position, run.event);
    }
    return search_ ? search_->overtaken_by(jobs) : LogPositions();
  }

  DueRefills due_refills(Time time, std::size_t rows) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    return read_due_refills(state_, sink_, time, rows);
  }

  std::vector<std::optional<std::string>> recall(const std::vector<std::string>& keys) override {
    const Transaction snapshot(state_, Transaction::Mode::read);
    std::vector<std::optional<std::string>> values;
    const auto ask = [&](const std::string& key) {
      return state_.query("SELECT value FROM memories WHERE sink = ? AND hashed(key) = hashed(?)", sink_,
                          Blob{key});
    };
    state_.query_each(keys, ask, [&](const std::string&, Query& row) {
      values.push_back(row.next() ? std::optional(row.text(0)) : std::nullopt);
    });
    return values;
  }

  void remember(const std::vector<std::pair<std::string, std::optional<std::string>>>& values) override {
    Transaction transaction(state_, Scope::of_job(job_.job_));
    job_.require_ownership();
    for (const auto& [key, value] : values) {
      if (value) {
        put_memory(state_, sink_, key, *value);
      } else {
        state_.execute("DELETE FROM memories WHERE sink = ? AND hashed(key) = hashed(?)", sink_, Blob{key});
      }
    }
    transaction.commit();
  }

 private:
  // A worker holds runs in memory, and hears of a `discard` only when its job is restarted a moment later.
  void require_undiscarded(const LogPositions& running, const SinkPlace& saved) {
    for (const auto& [first, end] : running.ranges()) {
      if (first >= saved.position && saved.passed.empty()) return;
      std::int64_t passed = 0;
      for (std::int64_t position = first; position < end; ++position)
        passed += saved.has_passed(position) ? 1 : 0;
      if (passed > 0 &&
          state_.integer("SELECT count(*) FROM runs WHERE sink = ? AND position >= ? AND position < ?", sink_,
                         first, end) < passed)
        throw Superseded();
    }
  }

  static constexpr std::size_t most_bytes = std::size_t{4} << 20;

  // The saved runs that one call gives.
  struct Page {
    bool leaves_out(std::int64_t position) const {
      return except.contains(position) || given.contains(position);
    }

    // The rows are RUN_ROW and a flag, at which this stops.
    void add(Query& rows, std::size_t most) {
      while (runs.size() < most && bytes < most_bytes && rows.next()) {
        if (leaves_out(rows.integer(0))) continue;
        if (rows.integer(9) != 0) break;
        bytes += rows.view(1).size();
        given.insert(rows.integer(0));
        runs.push_back({.position = rows.integer(0),
                        .event = EventReader(rows.view(1)).next(),
                        .since = rows.time(2),
                        .tries = static_cast<int>(rows.integer(3)),
                        .saved = true,
                        .error = Reason::from_saved(rows.view(4)),
                        .duration = Duration(rows.integer(5)),
                        .is_blamed = rows.integer(6) != 0,
                        .first_step = steps.of(rows.integer(0)),
                        .attempts = decode_attempts(rows.view(7), rows.view(4)),
                        .yields = static_cast<Run::Yields>(rows.integer(8))});
        bytes += runs.back().first_step.answer.value_or("").size();
      }
    }

    const std::set<std::int64_t>& except;
    std::list<Run>& runs;
    const FirstSteps steps;
    std::set<std::int64_t> given;
    std::size_t bytes = 0;
  };

  void add_due(const DueQuery& query, DueRuns& due) {
    Page page{query.except, due.runs, {state_, sink_}};
    auto rows = state_.scan(
        query.by_position ? RUN_ROW ", failed <> 0 OR due > ?2 FROM runs WHERE sink = ?1 ORDER BY position"
                          : RUN_ROW ", 0 FROM runs WHERE sink = ?1 AND due <= ?2 ORDER BY due, position",
        sink_, query.time);
    page.add(rows, query.most);
    if (!query.by_position) add_followers(page, query.most_with_followers);
    for (auto all = state_.scan("SELECT position FROM runs WHERE sink = ? ORDER BY position", sink_);
         !due.first_other && all.next();) {
      if (!page.leaves_out(all.integer(0))) due.first_other = all.integer(0);
    }
  }

  // True if more are left.
  bool remove_some_done(Time time) {
    Transaction transaction(state_, Scope::of_job(job_.job_));
    job_.require_ownership();
    SinkPlace own = place();
    LogPositions some;
    for (std::int64_t left = state_.disk().runs_per_step(); left > 0 && !own.done.empty(); --left) {
      const std::int64_t position = own.done.ranges().begin()->first;
      own.done.remove(position);
      some.add(position);
    }
    for (const auto& group : remove_runs(state_, sink_, some))
      promote_first_waiting(state_, sink_, group, time);
    write_place(state_, sink_, own);
    transaction.commit();
    return !own.done.empty();
  }

  // A run that has been tried is likely to fail again, and its followers would be read in vain.
  void add_followers(Page& page, std::size_t most) {
    auto run = page.runs.begin();
    for (std::size_t left = page.runs.size(); left > 0 && page.runs.size() < most; --left, ++run) {
      if (run->tries > 0) continue;
      const std::string group = group_of(run->event);
      auto rows =
          state_.scan(RUN_ROW ", due IS NOT NULL " WAITING_IN_GROUP " AND position > ?3 ORDER BY position",
                      sink_, Blob{group}, run->position);
      page.add(rows, page.runs.size() + (most - page.runs.size()) / left);
    }
  }

  void keep(const Run& run, bool still_waits, Time time) {
    std::int64_t run_state = run.failed ? run_has_failed : run_waits;
    std::optional<Time> due = run.due;
    if (run.first_step.is_pending()) {
      run_state = still_waits ? run_awaits_first_step : run_waits;
      due = still_waits ? std::nullopt : std::optional(time);
    }
    const std::string error = run.error.saved();
    const std::string attempts = encode_attempts(run.attempts, error);
    if (run.saved) {
      // Even an update that changes nothing would write the pages of the indexes.
      state_.execute(
          "UPDATE runs SET failed = ?1, tries = ?2, due = ?3, error = ?4, duration = ?5, blamed = ?6, "
          "attempts = ?7 WHERE sink = ?8 AND position = ?9 AND "
          "(failed, tries, due, error, attempts) {IS NOT|IS DISTINCT FROM} (?1, ?2, ?3, ?4, ?7)",
          run_state, run.tries, due, error, run.duration, run.is_blamed, Blob{attempts}, sink_, run.position);
      if (run.event_has_changed) {
        state_.execute("UPDATE runs SET event = ? WHERE sink = ? AND position = ?", Blob{encode(run.event)},
                       sink_, run.position);
      }
      return;
    }
    const std::string event = encode(run.event);
    state_.execute(
        "INSERT INTO runs (sink, position, event_id, entity, failed, tries, due, since, error, duration, "
        "bytes, "
        "event, blamed, attempts, yields, row_hash) VALUES (?, ?, ?, nullif(?, {x|}''), ?, ?, ?, ?, ?, ?, ?, "
        "?, ?, "
        "?, 1, ?)",
        sink_, run.position, run.event.id.text(), Blob{group_of(run.event)}, run_state, run.tries, due,
        run.since, error, run.duration, std::ssize(event), Blob{event}, run.is_blamed, Blob{attempts},
        overtaking_.note_saved(run.event));
  }

  JobStore& job_;
  Engine& state_;
  const std::int64_t sink_;
  Overtaking overtaking_{state_, sink_};
  std::unique_ptr<SharerSearch> search_;
};

std::unique_ptr<SinkStore> JobStore::open_sink(std::int64_t sink) {
  return std::make_unique<SqlSinkStore>(*this, sink);
}

SinkPlace read_place(Engine& state, std::int64_t sink) {
  auto row = state.query("SELECT " PLACE_COLUMNS " FROM sinks s WHERE id = ?", sink);
  if (!row.next()) throw Superseded();
  return place_in(row);
}

SinkPlace place_in(const Query& row) {
  const auto positions = [&](int column) { return LogPositions(decode_numbers(row.view(column))); };
  Probing probing;
  if (const auto numbers = decode_numbers(row.view(6)); numbers.size() == 7)
    probing = {static_cast<Probing::Try>(numbers[0]),
               numbers[1],
               numbers[2],
               numbers[3],
               numbers[4],
               numbers[5],
               numbers[6]};
  return {row.integer(0),
          positions(1),
          positions(2),
          Reason::from_saved(row.view(3)),
          row.maybe_time(4),
          positions(5),
          probing,
          row.maybe_time(7),
          Pace::from_numbers(decode_numbers(row.view(8))),
          row.integer(9) != 0};
}

void write_place(Engine& state, std::int64_t sink, const SinkPlace& place, const Counted& counted) {
  const auto& [tally, recent] = counted;
  const auto& [next, refusals, last_near_probe, last_suspect, blames_left, pauses, turns_left] =
      place.probing;
  const std::vector<std::int64_t> probing{static_cast<std::int64_t>(next),
                                          refusals,
                                          last_near_probe,
                                          last_suspect,
                                          blames_left,
                                          pauses,
                                          turns_left};
  state.execute(
      "UPDATE sinks SET position = ?, passed = ?, running = ?, outage = ?4, not_before = ?, done = ?, "
      "probing = ?, last_sent = ?, pace = ?, "
      "outage_since = CASE WHEN ?4 <> '' THEN coalesce(outage_since, ?) END, "
      "delivered = delivered + ?, failed = failed + ?, skipped = skipped + ?, "
      "recent_oldest = CASE WHEN ? = 1 THEN ? ELSE recent_oldest END, recent = coalesce(?, recent) WHERE id "
      "= ?",
      place.position, Blob{encode(place.passed.bounds())}, Blob{encode(place.running.bounds())},
      place.outage.saved(), place.not_before, Blob{encode(place.done.bounds())}, Blob{encode(probing)},
      place.last_sent, Blob{encode(place.pace.numbers())}, now(), tally.delivered, tally.failed,
      tally.skipped, recent.has_value(), recent ? recent->oldest : std::nullopt,
      recent ? std::optional(Blob{recent->bytes}) : std::nullopt, sink);
}

void move_place(Engine& state, std::int64_t job, std::int64_t sink, std::int64_t from, const SinkPlace& place,
                const Counted& counted) {
  write_place(state, sink, place, counted);
  if (place.position == from) return;
  trim_log(state, job);
  // In a file, looking costs a fraction of a deletion that finds nothing.
  if (!state.is_remote() && !state.integer("SELECT 1 FROM answers WHERE sink = ?", sink)) return;
  state.execute(
      "DELETE FROM answers WHERE sink = ?1 AND position >= ?2 AND position < ?3 AND "
      "NOT EXISTS (SELECT 1 FROM runs WHERE sink = ?1 AND position = answers.position)",
      sink, from, place.position);
}

bool is_unfinished(Engine& state, std::int64_t sink, const SinkPlace& place, std::int64_t position) {
  if (!place.has_passed(position)) return true;
  return !place.done.contains(position) &&
         state.integer("SELECT 1 FROM runs WHERE sink = ? AND position = ?", sink, position);
}

std::set<std::string> remove_runs(Engine& state, std::int64_t sink, const LogPositions& positions) {
  std::set<std::string> groups;
  const auto ask = [&](const auto& range) {
    return state.query("DELETE FROM runs WHERE sink = ? AND position >= ? AND position < ? RETURNING entity",
                       sink, range.first, range.second);
  };
  state.query_each(positions.ranges(), ask, [&](const auto&, Query& rows) {
    while (rows.next()) groups.insert(rows.text(0));
  });
  return groups;
}

std::int64_t held_bytes(Engine& state, std::int64_t sink) {
  auto row = state.query(
      "SELECT run_bytes, (SELECT CAST(sum(run_bytes) AS int8) FROM {sinks|sink_bytes} WHERE job = s.job), "
      "(SELECT CAST(sum(answer_bytes) AS int8) FROM {sinks|sink_bytes} WHERE first_sink = s.id) "
      "FROM {sinks|sink_bytes} s WHERE id = ?",
      sink);
  return row.next() ? std::max(row.integer(0) > 0 ? row.integer(1) : 0, row.integer(2)) : 0;
}

void promote_first_waiting(Engine& state, std::int64_t sink, const std::string& group, Time time) {
  if (group.empty()) return;
  state.execute(
      "UPDATE runs SET due = ?3 WHERE sink = ?1 AND due IS NULL AND position = (SELECT "
      "min(position) " WAITING_IN_GROUP ")",
      sink, Blob{group}, time);
}

#undef RUN_ROW
#undef WAITING_IN_GROUP

void put_memory(Engine& state, std::int64_t sink, const std::string& key, const std::string& value) {
  state.execute(
      "INSERT INTO memories VALUES (?1, ?2, ?3) ON CONFLICT (sink, hashed(key)) DO UPDATE SET value = ?3",
      sink, Blob{key}, Blob{value});
}

}  // namespace rowcall::state
