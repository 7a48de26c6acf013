#include "agent/state/sql/overtaking.hpp"

#include <algorithm>
#include <unordered_map>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/history.hpp"
#include "agent/state/sql/table_names.hpp"

namespace rowcall::state {
namespace {

constexpr std::size_t remembered_bits = std::size_t{1} << 20;

std::size_t bit_of(std::int64_t hash) {
  return static_cast<std::uint64_t>(hash ^ (hash >> 32)) % remembered_bits;
}

struct SavedRun {
  std::int64_t position;
  std::int64_t number;
  Time found;
  bool is_overtaken = false;
};
using RunsByRow = std::unordered_map<std::int64_t, std::vector<SavedRun>>;

RunsByRow read_saved_runs(Engine& state, std::int64_t sink, RowHashes& hashes) {
  RunsByRow by_row;
  for (auto run = state.scan("SELECT position, event FROM runs WHERE sink = ?", sink); run.next();) {
    const Event event = EventReader(run.view(1)).next();
    if (const auto hash = hashes.of(event.origin->table, key_of(event)))
      by_row[*hash].push_back({run.integer(0), event.id.number, event.time});
  }
  return by_row;
}

// Sets `is_overtaken` where this sink has delivered an event of the row that `is_later`.
void search_history(Engine& state, std::int64_t sink, RowHashes& hashes, RunsByRow& by_row,
                    const auto& is_later) {
  if (by_row.empty()) return;
  const auto search = [&](std::string_view bytes) {
    HistoryReader reader(bytes);
    while (const RunView* run = reader.next()) {
      const auto hash = hashes.of(run->table, run->key);
      const auto row = hash && run->status == RunStatus::ok ? by_row.find(*hash) : by_row.end();
      if (row == by_row.end()) continue;
      for (SavedRun& saved : row->second) saved.is_overtaken |= is_later(*run, saved);
    }
  };
  for (auto row = state.query("SELECT recent FROM sinks WHERE id = ?", sink); row.next();)
    search(row.view(0));
  for (auto chunk = state.scan("SELECT size, runs FROM history WHERE sink = ?", sink); chunk.next();)
    search(HistoryChunk(state, chunk).bytes());
}

// Jobs that watch the same kind would each find one change, and so overtake each other for nothing.
bool watches_other_events(const JobConfig& job, const JobConfig& other) {
  return !job.tables.empty() && !other.tables.empty() && job.database->name == other.database->name &&
         std::ranges::none_of(job.events, [&](EventKind kind) { return other.events.contains(kind); });
}

void mark_from_history(Engine& state, std::int64_t sink) {
  RowHashes hashes(state, sink);
  RunsByRow by_row = read_saved_runs(state, sink, hashes);
  search_history(state, sink, hashes, by_row,
                 [](const RunView& run, const SavedRun& saved) { return run.id.number > saved.number; });
  for (const auto& [hash, runs] : by_row) {
    for (const SavedRun& run : runs) {
      state.execute("UPDATE runs SET row_hash = ?, overtaken = ?, yields = 1 WHERE sink = ? AND position = ?",
                    hash, run.is_overtaken, sink, run.position);
    }
  }
}

}  // namespace

// This is FNV-1a, since the value is saved and std::hash may change with the library.
std::optional<std::int64_t> RowHashes::of(std::string_view table, std::string_view key) {
  if (key.empty()) return std::nullopt;
  auto known = tables_.find(table);
  if (known == tables_.end()) {
    const auto saved = table_named(state_, job_of_sink(state_, sink_), table);
    known = tables_.emplace(table, saved ? std::to_string(saved->id) : std::string(table)).first;
  }
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::string_view part : {std::string_view(known->second), std::string_view("\n"), key}) {
    for (const unsigned char byte : part) hash = (hash ^ byte) * 0x100000001b3;
  }
  return static_cast<std::int64_t>(hash);
}

bool Overtaking::applies() {
  if (applies_) return *applies_;
  rows_ = {};
  saved_since_asked_ = 0;
  auto holds = state_.query("SELECT holds FROM sinks WHERE id = ?", sink_);
  for (auto run = state_.query(
           "SELECT row_hash FROM runs WHERE sink = ? AND row_hash IS NOT NULL AND overtaken = 0", sink_);
       run.next();)
    remember(run.integer(0));
  return applies_.emplace(holds.next() && static_cast<SinkHolds>(holds.integer(0)) == SinkHolds::changes);
}

void Overtaking::remember(std::int64_t hash) {
  rows_.resize(remembered_bits);
  rows_[bit_of(hash)] = true;
}

std::optional<std::int64_t> Overtaking::note_saved(const Event& event) {
  const auto hash = applies() ? hashes_.of(event.origin->table, key_of(event)) : std::nullopt;
  if (hash) remember(*hash);
  ++saved_since_asked_;
  return hash;
}

void Overtaking::mark(std::span<const FinishedRun> finished) {
  hashes_.forget_tables();
  // Most of those runs may be long gone, and each would still cost statements.
  if (saved_since_asked_ > remembered_bits / 16) applies_.reset();
  if (finished.empty() || !applies() || rows_.empty()) return;
  for (const FinishedRun& run : finished) {
    const auto hash = run.skipped || !run.origin ? std::nullopt : hashes_.of(run.origin->table, run.key);
    if (!hash || !rows_[bit_of(*hash)]) continue;
    state_.execute(
        "UPDATE runs {INDEXED BY runs_of_row|} SET overtaken = 1 "
        "WHERE sink = ? AND row_hash = ? AND position < ? AND overtaken = 0",
        sink_, *hash, run.position);
  }
}

void set_sink_holds(Engine& state, std::int64_t sink, SinkHolds holds) {
  state.execute("UPDATE sinks SET holds = ? WHERE id = ?", holds, sink);
  if (holds != SinkHolds::latest) state.execute("DELETE FROM refills WHERE sink = ?", sink);
  if (holds == SinkHolds::changes) return mark_from_history(state, sink);
  state.execute("UPDATE runs SET row_hash = NULL, overtaken = 0 WHERE sink = ? AND row_hash IS NOT NULL",
                sink);
}

void mark_across_jobs(Engine& state, const Config& config, const std::string& job) {
  const auto configured = config.find_job(job);
  if (!configured) return;
  for (const auto& sink : configured->sinks) {
    std::optional<Transaction> snapshot(std::in_place, state, Transaction::Mode::read);
    const std::optional<SavedJob> saved = read_job(state, job);
    if (!saved || !saved->sinks.contains(sink->name) ||
        saved->sinks.at(sink->name).holds != SinkHolds::changes)
      continue;
    const std::int64_t id = saved->sinks.at(sink->name).id;
    RowHashes hashes(state, id);
    std::optional<RunsByRow> by_row;
    for (const auto& other : config.jobs) {
      if (other->find_sink(sink->name) == nullptr || !watches_other_events(*configured, *other)) continue;
      const auto beside = state.integer(
          "SELECT s.id FROM sinks s JOIN jobs j ON j.id = s.job WHERE j.name = ? AND s.name = ?", other->name,
          sink->name);
      if (!beside) continue;
      if (!by_row) by_row = read_saved_runs(state, id, hashes);
      search_history(state, *beside, hashes, *by_row,
                     [](const RunView& run, const SavedRun& own) { return run.found > own.found; });
    }
    snapshot.reset();
    if (!by_row) continue;
    Transaction transaction(state, Scope::of_job(saved->id));
    for (const auto& [hash, runs] : *by_row) {
      for (const SavedRun& run : runs) {
        if (run.is_overtaken)
          state.execute("UPDATE runs SET overtaken = 1 WHERE sink = ? AND position = ?", id, run.position);
      }
    }
    transaction.commit();
  }
}

}  // namespace rowcall::state
