#include "agent/state/runs.hpp"

#include <set>

#include "agent/state/event_codec.hpp"
#include "core/settings/secret.hpp"

namespace rowcall::state {

SinkPlace Runs::place() {
  auto row =
      state_.query("SELECT position, passed, running, outage, not_before FROM sinks WHERE id = ?", sink_);
  if (!row.next()) throw Superseded();
  return {row.integer(0), LogPositions(decode_numbers(row.view(1))),
          LogPositions(decode_numbers(row.view(2))), row.text(3), row.maybe_time(4)};
}

void Runs::save_place(const SinkPlace& place) {
  const std::int64_t changed = state_.execute(
      "UPDATE sinks SET position = ?, passed = ?, running = ?, outage = ?, not_before = ? WHERE id = ?",
      place.position, Blob{encode(place.passed.bounds())}, Blob{encode(place.running.bounds())}, place.outage,
      place.not_before, sink_);
  if (changed == 0) throw Superseded();
}

void Runs::add_to_tally(const Tally& tally) {
  state_.execute(
      "UPDATE sinks SET delivered = delivered + ?, failed = failed + ?, skipped = skipped + ? WHERE id = ?",
      tally.delivered, tally.failed, tally.skipped, sink_);
}

void Runs::add_finished(std::span<const FinishedRun> runs) {
  if (runs.empty()) return;
  std::int64_t number = state_.integer("SELECT max(number) FROM finished WHERE sink = ?", sink_).value_or(0);
  for (const FinishedRun& run : runs.last(std::min(runs.size(), finished_runs_kept))) {
    state_.execute("INSERT INTO finished VALUES (?, ?, ?, ?, ?, ?, ?, ?)", sink_, ++number, run.id.text(),
                   run.skipped, run.tries, redact(run.reason), run.duration, run.time);
  }
  state_.execute("DELETE FROM finished WHERE sink = ? AND number <= ?", sink_,
                 number - static_cast<std::int64_t>(finished_runs_kept));
}

void Runs::save(const Run& run) {
  if (run.saved) {
    state_.execute(
        "UPDATE runs SET failed = ?, tries = ?, due = ?, error = ?, duration = ? WHERE sink = ? AND position "
        "= ?",
        run.failed, run.tries, run.due, redact(run.error), run.duration, sink_, run.position);
    return;
  }
  const std::string event = encode(run.event);
  state_.execute("INSERT INTO runs VALUES (?, ?, ?, nullif(?, x''), ?, ?, ?, ?, ?, ?, ?, ?)", sink_,
                 run.position, run.event.id.text(), Blob{group_of(run.event)}, run.failed, run.tries, run.due,
                 run.since, redact(run.error), run.duration, std::ssize(event), Blob{event});
}

void Runs::remove(const Run& run) {
  state_.execute("DELETE FROM runs WHERE sink = ? AND position = ?", sink_, run.position);
}

void Runs::promote(const std::string& group) {
  state_.execute(
      "UPDATE runs SET due = ?3 WHERE sink = ?1 AND due IS NULL AND position = (SELECT min(position) FROM "
      "runs "
      "INDEXED BY runs_of_entity WHERE sink = ?1 AND entity = ?2 AND NOT failed)",
      sink_, Blob{group}, now());
}

bool Runs::any_waiting() {
  return state_.integer("SELECT 1 FROM runs WHERE sink = ? AND failed = 0", sink_).has_value();
}

bool Runs::waits_behind_another(const Run& run) {
  return state_
      .integer(
          "SELECT 1 FROM runs INDEXED BY runs_of_entity WHERE sink = ? AND entity = ? AND position < ? AND "
          "NOT failed",
          sink_, Blob{group_of(run.event)}, run.position)
      .has_value();
}

std::optional<std::int64_t> Runs::first_position(const std::function<bool(std::int64_t)>& except) {
  for (auto rows = state_.query("SELECT position FROM runs WHERE sink = ? ORDER BY position", sink_);
       rows.next();) {
    if (!except(rows.integer(0))) return rows.integer(0);
  }
  return std::nullopt;
}

std::vector<Run> Runs::due_by(Time time, std::size_t most, bool only_first,
                              const std::function<bool(std::int64_t)>& except) {
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
#define RUN_ROW \
  "SELECT position, event, since, tries, error, duration, failed OR due > ?2 FROM runs WHERE sink = ?1 "
  auto rows = state_.query(
      only_first ? RUN_ROW "ORDER BY position" : RUN_ROW "AND due <= ?2 ORDER BY due, position", sink_, time);
#undef RUN_ROW
  std::vector<Run> runs;
  for (std::size_t bytes = 0; runs.size() < most && bytes < most_bytes && rows.next();) {
    if (except(rows.integer(0))) continue;
    if (rows.integer(6) != 0) break;
    bytes += rows.view(1).size();
    runs.push_back({.position = rows.integer(0),
                    .event = EventReader(rows.view(1)).next(),
                    .since = rows.time(2),
                    .tries = static_cast<int>(rows.integer(3)),
                    .saved = true,
                    .error = rows.text(4),
                    .duration = Duration(rows.integer(5))});
  }
  return runs;
}

std::optional<Time> Runs::next_due_after(Time time) {
  auto row =
      state_.query("SELECT due FROM runs WHERE sink = ? AND due > ? ORDER BY due LIMIT 1", sink_, time);
  return row.next() ? std::optional(row.time(0)) : std::nullopt;
}

std::int64_t Runs::retry(const std::optional<std::string>& id) {
  state_.execute("UPDATE sinks SET not_before = NULL WHERE id = ?", sink_);
  return state_.execute(
      "UPDATE runs SET due = ?2, since = ?2, tries = iif(failed, 0, tries), failed = 0 "
      "WHERE sink = ?1 AND (failed OR due > ?2) AND event_id = coalesce(?3, event_id)",
      sink_, now(), id);
}

std::int64_t Runs::discard(const std::optional<std::string>& id) {
  std::int64_t count = 0;
  std::vector<FinishedRun> discarded;
  std::set<std::string> groups;
  for (auto rows = state_.query("DELETE FROM runs WHERE sink = ?1 AND iif(?2 IS NULL, failed, event_id = ?2) "
                                "RETURNING event_id, tries, duration, iif(failed, NULL, entity)",
                                sink_, id);
       rows.next(); ++count) {
    if (!rows.is_null(3)) groups.insert(rows.text(3));
    if (discarded.size() == finished_runs_kept) continue;
    // Its error may quote the row, so it is not kept.
    discarded.push_back({EventId::parse(rows.view(0)).value_or(EventId()), true,
                         static_cast<int>(rows.integer(1)), "discarded", Duration(rows.integer(2)), now()});
  }
  for (const auto& group : groups) promote(group);
  add_finished(discarded);
  add_to_tally({.skipped = count});
  return count;
}

std::optional<std::string> Runs::recall(const std::string& key) {
  auto row = state_.query("SELECT value FROM memories WHERE sink = ? AND key = ?", sink_, Blob{key});
  return row.next() ? std::optional(row.text(0)) : std::nullopt;
}

void Runs::remember(const std::string& key, const std::optional<std::string>& value) {
  if (value)
    state_.execute("INSERT OR REPLACE INTO memories VALUES (?, ?, ?)", sink_, Blob{key}, Blob{*value});
  else
    state_.execute("DELETE FROM memories WHERE sink = ? AND key = ?", sink_, Blob{key});
}

}  // namespace rowcall::state
