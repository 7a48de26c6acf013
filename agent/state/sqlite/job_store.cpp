#include <algorithm>
#include <random>

#include "agent/state/event_codec.hpp"
#include "agent/state/history_codec.hpp"
#include "agent/state/sqlite/backend.hpp"
#include "agent/state/sqlite/cursor_store.hpp"

// A job's log and timers. The log holds the events that are due, in chunks, until every sink has passed them.
namespace rowcall::state {
namespace {

constexpr std::int64_t events_per_chunk = 1000;
constexpr std::size_t bytes_per_chunk = std::size_t{1} << 20;

void write_chunk(Sqlite& state, std::int64_t job, EventWriter& chunk, Time oldest, Time newest) {
  state.execute("INSERT INTO log SELECT id, log_end, log_end + ? - 1, ?, ?, ?, ? FROM jobs WHERE id = ?",
                chunk.count(), oldest, std::ssize(chunk.bytes()), Blob{chunk.bytes()}, newest, job);
  chunk.clear();
}

// The column has the last word on when a timer is due, since shorten_waits() changes only that.
Timer read_timer(const Sqlite::Query& row, Destination kind) {
  Timer timer{row.integer(0), kind, EventReader(row.view(1)).next()};
  timer.event.due = row.time(2);
  return timer;
}

}  // namespace

std::list<Run> read_chunk(Sqlite& state, std::int64_t job, std::int64_t position) {
  std::list<Run> runs;
  auto row = state.query(
      "SELECT first, last, events FROM log WHERE job = ? AND last >= ? ORDER BY last LIMIT 1", job, position);
  if (!row.next()) return runs;
  EventReader reader(row.view(2));
  for (std::int64_t next = row.integer(0), last = row.integer(1); next <= last; ++next) {
    Event event = reader.next();
    const Time due = event.due;
    if (next >= position) runs.push_back({next, std::move(event), due});
  }
  return runs;
}

void trim_log(Sqlite& state, std::int64_t job) {
  state.execute("DELETE FROM log WHERE job = ?1 AND last < (SELECT min(position) FROM sinks WHERE job = ?1)",
                job);
}

void SqliteJobStore::require_ownership() {
  if (!state_.integer("SELECT 1 FROM jobs WHERE id = ? AND owner = coalesce(?, owner)", job_, token_))
    throw Superseded();
}

std::unique_ptr<CursorStore> SqliteJobStore::open_table(std::int64_t table) {
  return std::make_unique<SqliteCursorStore>(state_, table);
}

JobRow SqliteJobStore::row() {
  auto found = read_jobs(state_, job_, job_);
  if (found.empty()) throw Superseded();
  return std::move(found.begin()->second);
}

std::string SqliteJobStore::episodes() {
  auto row = state_.query("SELECT encoded FROM episodes WHERE job = ?", job_);
  return row.next() ? row.text(0) : std::string();
}

std::optional<EventId> SqliteJobStore::find_idempotency_key(const std::optional<std::string>& key) {
  if (!key) return std::nullopt;
  auto row =
      state_.query("SELECT event_id FROM idempotency_keys WHERE job = ? AND key = ?", job_, Blob{*key});
  return row.next() ? EventId::parse(row.view(0)) : std::nullopt;
}

Room SqliteJobStore::room(std::int64_t max_backlog, const std::optional<std::string>& idempotency_key) {
  if (find_idempotency_key(idempotency_key)) return Room::enough;
  if (state_.disk_is_nearly_full(last_growth_)) return Room::disk_nearly_full;
  const auto backlog = state_.integer("SELECT backlog_bytes FROM jobs WHERE id = ?", job_);
  return backlog < max_backlog ? Room::enough : Room::backlog_full;
}

std::optional<Appended> SqliteJobStore::append(Append step) {
  Transaction transaction(state_);
  require_ownership();
  // Any other step has asked for room just before, or only moves events on, which must stay possible.
  const bool is_of_poll = step.checkpoint != nullptr;
  const std::int64_t size_before = is_of_poll ? state_.size() : 0;
  Appended appended;
  if (const auto earlier = find_idempotency_key(step.idempotency_key)) {
    appended.first_id = *earlier;
  } else {
    if (step.checkpoint != nullptr) SqliteCursorStore(state_, step.table).write(*step.checkpoint);
    if (step.ids_given && step.ids_given != row().ids_given) return std::nullopt;
    if (!remove_timers(step)) return std::nullopt;
    if (!step.entries.empty()) appended = add_entries(step.entries);
    for (const std::string& key : step.settled_deletions) {
      state_.execute(
          "DELETE FROM written_rows INDEXED BY deleted_rows WHERE source = ? AND key = ? AND deleted",
          step.table, key);
    }
    if (step.timezone) state_.execute("UPDATE jobs SET timezone = ? WHERE id = ?", step.timezone, job_);
    if (step.last_tick) state_.execute("UPDATE jobs SET last_tick = ? WHERE id = ?", step.last_tick, job_);
    if (step.caught_up) state_.execute("UPDATE jobs SET catching_up = 0 WHERE id = ?", job_);
    if (step.episodes) state_.execute("INSERT OR REPLACE INTO episodes VALUES (?, ?)", job_, step.episodes);
    if (step.idempotency_key) {
      state_.execute("INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", job_, Blob{*step.idempotency_key},
                     appended.first_id.text(), now());
    }
  }
  const std::int64_t log_end = *state_.integer("SELECT log_end FROM jobs WHERE id = ?", job_);
  if (is_of_poll) state_.require_room(last_growth_ = state_.size() - size_before);
  transaction.commit();
  // Unlike a durable commit, this lets other jobs go on meanwhile. It also spares the sinks the wait.
  if (appended.has_logged || step.must_last || (step.checkpoint != nullptr && step.checkpoint->must_last)) {
    state_.sync();
    synced_end_ = log_end;
  }
  return appended;
}

// False if the step was decided on timers that have changed since.
bool SqliteJobStore::remove_timers(const Append& step) {
  if (const GroupTimers& seen = step.based_on; !seen.groups.empty()) {
    for (auto rows = state_.query("SELECT entity FROM timers NOT INDEXED WHERE id > ? AND job = ?",
                                  seen.last_id, job_);
         rows.next();) {
      if (seen.groups.contains(rows.text(0))) return false;
    }
  }
  for (const std::int64_t id : step.removed_timers) {
    if (state_.execute("DELETE FROM timers WHERE id = ?", id) == 0) return false;
  }
  if (step.drops_held) {
    state_.execute("DELETE FROM timers WHERE job = ? AND kind = ?", job_,
                   static_cast<std::int64_t>(Destination::held));
  }
  return true;
}

Appended SqliteJobStore::add_entries(std::vector<Append::Entry>& entries) {
  static const std::uint64_t of_process = std::random_device()() & EventId::process_bits;
  EventId next{*state_.integer("SELECT epoch FROM jobs WHERE id = ?", job_) ^ of_process,
               *state_.integer("SELECT next_number FROM jobs WHERE id = ?", job_)};
  Appended appended{next};
  for (Append::Entry& entry : entries) {
    // A held event may yet be dropped for an import.
    if (entry.event.id.number == 0 && entry.destination != Destination::held)
      entry.event.id = {next.epoch, next.number++};
  }
  state_.execute("UPDATE jobs SET next_number = ? WHERE id = ?", next.number, job_);

  EventWriter chunk;
  Time oldest;
  Time newest;
  std::vector<FinishedRun> skipped;
  for (const auto& [event, destination, reason, replaced_by] : entries) {
    if (destination == Destination::log) {
      appended.has_logged = true;
      if (chunk.count() == 0) oldest = event.due;
      newest = chunk.count() == 0 ? event.time : std::max(newest, event.time);
      chunk.add(event);
      if (chunk.count() == events_per_chunk || chunk.bytes().size() >= bytes_per_chunk)
        write_chunk(state_, job_, chunk, oldest, newest);
    } else if (destination == Destination::skipped) {
      FinishedRun& run = skipped.emplace_back(finished_run(event, {}, now()));
      run.skipped = true;
      run.reason = replaced_by ? "replaced by " + entries[*replaced_by].event.id.text() : reason;
    } else if (destination != Destination::nowhere) {
      const bool held = destination == Destination::held;
      appended.has_timers |= !held;
      state_.execute("INSERT INTO timers VALUES (NULL, ?, ?, nullif(?, x''), ?, ?)", job_,
                     static_cast<std::int64_t>(destination), Blob{held ? "" : group_of(event)}, event.due,
                     Blob{encode(event)});
    }
  }
  if (chunk.count() > 0) write_chunk(state_, job_, chunk, oldest, newest);
  if (skipped.empty()) return appended;
  for (const std::int64_t sink : state_.integers("SELECT id FROM sinks WHERE job = ?", job_))
    count_runs(state_, sink, {.skipped = std::ssize(skipped)}, skipped);
  return appended;
}

GroupTimers SqliteJobStore::timers_of(std::set<std::string> groups, const std::vector<Destination>& kinds) {
  const Transaction snapshot(state_, Transaction::Mode::read);
  GroupTimers found{std::move(groups), {}, state_.integer("SELECT max(id) FROM timers").value_or(0)};
  for (const std::string& group : found.groups) {
    for (const Destination kind : kinds) {
      for (auto rows = state_.query("SELECT id, event, due FROM timers INDEXED BY timers_of_entity "
                                    "WHERE job = ? AND kind = ? AND entity = ?",
                                    job_, static_cast<std::int64_t>(kind), Blob{group});
           rows.next();) {
        found.timers.push_back(read_timer(rows, kind));
      }
    }
  }
  return found;
}

std::vector<Timer> SqliteJobStore::timers_due(Destination kind, Time time) {
  constexpr std::size_t most_bytes = std::size_t{4} << 20;
  auto rows = state_.query(
      "SELECT id, event, due FROM timers WHERE job = ? AND kind = ? AND due <= ? ORDER BY due, id LIMIT 1000",
      job_, static_cast<std::int64_t>(kind), time);
  std::vector<Timer> timers;
  for (std::size_t bytes = 0; bytes < most_bytes && rows.next(); bytes += rows.view(1).size())
    timers.push_back(read_timer(rows, kind));
  return timers;
}

std::optional<Time> SqliteJobStore::next_timer() {
  auto row = state_.query(
      "SELECT min((SELECT min(due) FROM timers WHERE job = ? AND kind = column1)) FROM (VALUES (?), (?))",
      job_, static_cast<std::int64_t>(Destination::debouncing),
      static_cast<std::int64_t>(Destination::planned));
  return row.next() ? row.maybe_time(0) : std::nullopt;
}

}  // namespace rowcall::state
