#include <algorithm>
#include <random>
#include <tuple>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "agent/state/codecs/log_chunk.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/cursor_store.hpp"
#include "agent/state/sql/fresh_chunks.hpp"
#include "agent/state/sql/refills.hpp"
#include "agent/state/sql/timers.hpp"
#include "core/spare_pages.hpp"

// A job's log holds the events that are due, in chunks, until every sink has passed them.
namespace rowcall::state {
namespace {

// A held event may yet be dropped for an import.
bool gets_an_id(const Append::Entry& entry) {
  return entry.event.id.number == 0 && entry.destination != Destination::held;
}

constexpr const char* backlog_sql = "SELECT " BACKLOG_BYTES " FROM jobs WHERE id = ?";

std::vector<LogChunk> chunks_of(Append& to_save) {
  ChunkWriter& writer = to_save.page.chunks;
  for (std::int64_t new_ids = to_save.page.new_ids; const Append::Entry& entry : to_save.entries) {
    const auto new_id = gets_an_id(entry) ? std::optional(new_ids++) : std::nullopt;
    if (entry.destination == Destination::log) writer.add(entry.event, new_id);
  }
  return writer.finish();
}

std::uint64_t new_id_salt() {
  return std::random_device()() & EventId::process_bits;
}

// A state that goes back gives out its numbers again, so ids also need something that is not in the state.
// A file goes back only while no agent runs, but a server may under any store.
std::uint64_t id_salt_for(const Engine& state) {
  static const std::uint64_t of_process = new_id_salt();
  return state.is_remote() ? new_id_salt() : of_process;
}

std::list<Run> runs_from(std::int64_t position, EventReader& events, std::int64_t first, std::int64_t last) {
  std::list<Run> runs = SparePages<std::list<Run>>::take(last + 1 - first);
  auto run = runs.begin();
  for (std::int64_t next = first; next <= last; ++next) {
    if (run == runs.end()) run = runs.emplace(run);
    renew_slot(*run, run->event.entity, run->event.row, run->event.old_row);
    events.read_into(run->event);
    run->position = next;
    run->since = run->event.due;
    if (next >= position) ++run;
  }
  runs.erase(run, runs.end());
  return runs;
}

// The chunks are the last of the log, which ends there.
void keep_fresh(std::uint64_t store, std::vector<LogChunk> chunks, EventId first_new, std::int64_t end) {
  for (const LogChunk& chunk : chunks) end -= chunk.count;
  for (LogChunk& chunk : chunks) {
    end += chunk.count;
    FreshChunks::of_process().add({store, end - chunk.count, end - 1, first_new, std::move(chunk.events)});
  }
}

std::atomic<std::uint64_t> stores_made = 0;

}  // namespace

std::list<Run> read_chunk(Engine& state, std::int64_t job, std::int64_t position) {
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::string saved;
  // A file is locked for as long as the query lives.
  if (auto row =
          state.query("SELECT first, last, events FROM log WHERE job = ? AND last >= ? ORDER BY last LIMIT 1",
                      job, position);
      row.next()) {
    first = row.integer(0);
    last = row.integer(1);
    saved = row.text(2);
  } else {
    return {};
  }
  ChunkReader chunk(std::move(saved));
  return runs_from(position, chunk.events(), first, last);
}

std::list<Run> read_fresh_chunk(std::uint64_t store, std::int64_t position) {
  const auto chunk = FreshChunks::of_process().find(store, position);
  if (!chunk) return {};
  EventReader events(chunk->events, chunk->first_new);
  return runs_from(position, events, chunk->first, chunk->last);
}

std::int64_t job_of_sink(Engine& state, std::int64_t sink) {
  return state.integer("SELECT job FROM sinks WHERE id = ?", sink).value_or(0);
}

// A server that sees the job's id plans this anew each time, which takes as long as running it.
void trim_log(Engine& state, std::int64_t job) {
  state.execute(
      "DELETE FROM log WHERE job = (SELECT ?1) AND last < (SELECT min(position) FROM sinks WHERE job = "
      "(SELECT ?1))",
      job);
}

JobStore::JobStore(Engine& state, std::int64_t job, std::shared_ptr<const Lease> lease)
    : state_(state),
      job_(job),
      lease_(std::move(lease)),
      id_salt_(id_salt_for(state)),
      number_(++stores_made) {}

EventId JobStore::require_ownership() {
  if (!is_held()) throw Superseded();
  auto row = state_.query(
      "SELECT epoch, next_number FROM jobs WHERE id = ?1 AND (?2 IS NULL OR owner = ?2"
      "{| AND EXISTS (SELECT FROM agents WHERE token = ?2 AND expires > clock_timestamp())})",
      job_, lease_ ? std::optional(lease_->token()) : std::nullopt);
  if (!row.next()) throw Superseded();
  return {row.integer(0) ^ id_salt_, row.integer(1)};
}

std::unique_ptr<CursorStore> JobStore::open_table(std::int64_t table) {
  return std::make_unique<SqlCursorStore>(state_, table);
}

JobRow JobStore::row() {
  auto found = read_jobs(state_, job_, job_);
  if (found.empty()) throw Superseded();
  return std::move(found.begin()->second);
}

std::string JobStore::episodes() {
  auto row = state_.query("SELECT encoded FROM episodes WHERE job = ?", job_);
  return row.next() ? row.text(0) : std::string();
}

std::optional<EventId> JobStore::find_idempotency_key(const std::optional<std::string>& key) {
  if (!key) return std::nullopt;
  auto row =
      state_.query("SELECT event_id FROM idempotency_keys WHERE job = ? AND key = ?", job_, Blob{*key});
  return row.next() ? EventId::parse(row.view(0)) : std::nullopt;
}

Room JobStore::room(std::int64_t max_backlog, const std::optional<std::string>& idempotency_key) {
  if (find_idempotency_key(idempotency_key)) return Room::enough;
  if (state_.disk().is_nearly_full(last_growth_)) return Room::disk_nearly_full;
  // Whatever else has filled the backlog since then, the next page shows.
  if (backlog_seen_ < max_backlog / 2) return Room::enough;
  const auto backlog = state_.integer(backlog_sql, job_);
  return backlog < max_backlog ? Room::enough : Room::backlog_full;
}

std::optional<Appended> JobStore::append(Append to_save) {
  std::vector<LogChunk> chunks = chunks_of(to_save);
  Transaction transaction(state_, Scope::of_job(job_));
  const EventId next_id = require_ownership();
  // Any other commit has asked for room just before, or only moves events on, which must stay possible.
  const bool is_of_poll = to_save.checkpoint != nullptr;
  const std::int64_t size_before = is_of_poll ? state_.disk().size_of_state() : 0;
  Appended appended;
  if (const auto earlier = find_idempotency_key(to_save.idempotency_key)) {
    appended.first_id = *earlier;
  } else {
    if (to_save.revision &&
        to_save.revision != state_.integer("SELECT revision FROM tables WHERE id = ?", to_save.table))
      throw Superseded();
    if (to_save.refills_copy) add_rows_of_copy(state_, to_save.table);
    if (to_save.checkpoint != nullptr) SqlCursorStore(state_, to_save.table).write(*to_save.checkpoint);
    if (!remove_timers(state_, job_, to_save)) return std::nullopt;
    if (!to_save.entries.empty() || !chunks.empty()) appended = add_entries(to_save, chunks, next_id);
    edit_refills(state_, to_save.refills);
    if (to_save.filtered > 0)
      state_.execute("UPDATE jobs SET filtered = filtered + ? WHERE id = ?", to_save.filtered, job_);
    appended.has_refills = !to_save.quiet.empty() && add_quiet_rows(state_, to_save.table, to_save.quiet);
    for (const std::string& key : to_save.settled_deletions) {
      state_.execute(
          "DELETE FROM written_rows {INDEXED BY deleted_rows|} "
          "WHERE source = ? AND hashed(key) = hashed(?) AND deleted{| = 1}",
          to_save.table, key);
    }
    if (to_save.timezone) state_.execute("UPDATE jobs SET timezone = ? WHERE id = ?", to_save.timezone, job_);
    if (to_save.last_tick)
      state_.execute("UPDATE jobs SET last_tick = ? WHERE id = ?", to_save.last_tick, job_);
    if (to_save.caught_up) state_.execute("UPDATE jobs SET catching_up = 0 WHERE id = ?", job_);
    if (to_save.episodes) {
      state_.execute("INSERT INTO episodes VALUES (?1, ?2) ON CONFLICT (job) DO UPDATE SET encoded = ?2",
                     job_, to_save.episodes);
    }
    if (to_save.idempotency_key) {
      state_.execute("INSERT INTO idempotency_keys VALUES (?, ?, ?, ?)", job_, Blob{*to_save.idempotency_key},
                     appended.first_id.text(), now());
    }
  }
  if (is_of_poll) state_.disk().require_room(last_growth_ = state_.disk().size_of_state() - size_before);
  if (!lease_) state_.announce_events();
  // Syncing new events here spares the sinks the wait.
  const bool durable =
      appended.has_logged || to_save.durable || (is_of_poll && to_save.checkpoint->is_durable);
  // On a server, this shares the commit's round trip.
  std::optional<Query> totals =
      state_.query("SELECT log_end, " BACKLOG_BYTES " FROM jobs WHERE id = (SELECT ?)", job_);
  std::int64_t log_end = 0;
  std::int64_t backlog = 0;
  const auto read_totals = [&] {
    if (totals->next()) std::tie(log_end, backlog) = std::pair(totals->integer(0), totals->integer(1));
    totals.reset();
  };
  if (!state_.is_remote()) read_totals();
  transaction.commit(durable);
  if (totals) read_totals();
  if (is_of_poll && state_.is_remote()) backlog_seen_ = backlog;
  if (durable) synced_end_ = log_end;
  // Only the state tells a sink that it has been moved past events which are for others.
  const auto is_for_all = [](const Append::Entry& entry) { return entry.event.only_sinks.empty(); };
  if (appended.has_logged && std::ranges::all_of(to_save.entries, is_for_all))
    keep_fresh(number_, std::move(chunks), appended.first_id, log_end);
  return appended;
}

Appended JobStore::add_entries(Append& to_save, std::span<const LogChunk> chunks, EventId first) {
  std::vector<Append::Entry>& entries = to_save.entries;
  Appended appended{.first_id = first, .has_logged = !chunks.empty()};
  std::int64_t next_number = first.number + to_save.page.new_ids;
  for (Append::Entry& entry : entries) {
    if (gets_an_id(entry)) entry.event.id = {first.epoch, next_number++};
  }
  std::int64_t logged = 0;
  std::int64_t bytes = 0;
  for (const LogChunk& chunk : chunks) {
    state_.execute("INSERT INTO log SELECT id, log_end + ?, log_end + ?, ?, ?, ?, ? FROM jobs WHERE id = ?",
                   logged, logged + chunk.count - 1, chunk.first_due, std::ssize(chunk.events),
                   Blob{chunk.saved(first)}, chunk.newest, job_);
    logged += chunk.count;
    bytes += std::ssize(chunk.events);
  }
  state_.execute(
      "UPDATE jobs SET next_number = ?, log_end = log_end + ?, backlog_bytes = backlog_bytes + ? WHERE id = "
      "?",
      next_number, logged, bytes, job_);

  std::vector<FinishedRun> skipped;
  std::vector<const Event*> from_first_refill;
  std::vector<const Append::Entry*> timers;
  for (const Append::Entry& entry : entries) {
    const auto& [event, destination, reason, replaced_by] = entry;
    if (destination == Destination::log) {
      if (!event.only_sinks.empty() || !from_first_refill.empty()) from_first_refill.push_back(&event);
    } else if (destination == Destination::skipped) {
      FinishedRun& run = skipped.emplace_back(finished_run(event, {}, now()));
      run.skipped = true;
      run.reason = replaced_by ? "replaced by " + entries[*replaced_by].event.id.text() : reason;
    } else if (destination != Destination::nowhere) {
      appended.has_timers |= destination != Destination::held;
      timers.push_back(&entry);
    }
  }
  add_timers(state_, job_, timers);
  if (!from_first_refill.empty()) pass_hidden_events(state_, job_, from_first_refill);
  if (skipped.empty()) return appended;
  for (const std::int64_t sink : state_.integers("SELECT id FROM sinks WHERE job = ?", job_))
    write_place(state_, sink, read_place(state_, sink),
                {{.skipped = std::ssize(skipped)}, add_to_history(state_, sink, skipped)});
  return appended;
}

}  // namespace rowcall::state
