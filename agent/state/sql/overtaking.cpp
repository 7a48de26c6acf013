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

void for_each_saved_run(Engine& state, std::int64_t sink, const auto& action) {
  for (auto run = state.scan("SELECT position, event FROM runs WHERE sink = ?", sink); run.next();)
    action(run.integer(0), EventReader(run.view(1)).next());
}

void add_run(RunsByRow& runs, RowHashes& hashes, std::int64_t position, const Event& event) {
  if (const auto hash = hashes.of(event.origin->table, key_of(event)))
    runs[*hash].push_back({position, event.id.number, event.time});
}

// Adds to `overtaken` where this sink has delivered an event of the row that `is_later`. It reads the chunks
// behind the place, and moves that on.
void search_history(Engine& state, std::int64_t sink, HistoryPlace& place, RowHashes& hashes,
                    const RunsByRow& runs, LogPositions& overtaken, const auto& is_later) {
  if (runs.empty()) return;
  const auto search = [&](std::string_view bytes) {
    HistoryReader reader(bytes);
    while (const RunView* run = reader.next()) {
      const auto hash = hashes.of(run->table, run->key);
      const auto row = hash && run->status == RunStatus::ok ? runs.find(*hash) : runs.end();
      if (row == runs.end()) continue;
      for (const RunOfRow& own : row->second) {
        if (is_later(*run, own)) overtaken.add(own.position);
      }
    }
  };
  for (auto row = state.query("SELECT recent FROM sinks WHERE id = ?", sink); row.next();)
    search(row.view(0));
  for (auto chunk =
           state.scan("SELECT size, runs, newest, id FROM history WHERE sink = ?1 AND newest >= ?2 AND "
                      "(newest > ?2 OR id > ?3) ORDER BY newest, id",
                      sink, place.newest, place.id);
       chunk.next();) {
    search(HistoryChunk(state, chunk).bytes());
    place = {chunk.time(2), chunk.integer(3)};
  }
}

void mark_from_history(Engine& state, std::int64_t sink) {
  RowHashes hashes(state, sink);
  RunsByRow by_row;
  for_each_saved_run(state, sink, [&](std::int64_t position, const Event& event) {
    add_run(by_row, hashes, position, event);
  });
  HistoryPlace start;
  LogPositions overtaken;
  search_history(state, sink, start, hashes, by_row, overtaken,
                 [](const RunView& run, const RunOfRow& own) { return run.id.number > own.number; });
  for (const auto& [hash, runs] : by_row) {
    for (const RunOfRow& run : runs) {
      state.execute("UPDATE runs SET row_hash = ?, overtaken = ?, yields = 1 WHERE sink = ? AND position = ?",
                    hash, overtaken.contains(run.position), sink, run.position);
    }
  }
}

// Another job may spell the table with or without the usual schema.
std::string other_spelling(std::string_view table) {
  constexpr std::string_view schema = "public.";
  return table.starts_with(schema) ? std::string(table.substr(schema.size()))
                                   : std::string(schema).append(table);
}

}  // namespace

// This is FNV-1a, since the value is saved and std::hash may change with the library.
std::optional<std::int64_t> RowHashes::of(std::string_view table, std::string_view key) {
  if (key.empty()) return std::nullopt;
  auto known = tables_.find(table);
  if (known == tables_.end()) {
    const std::int64_t job = job_of_sink(state_, sink_);
    auto saved = table_named(state_, job, table);
    if (!saved) saved = table_named(state_, job, other_spelling(table));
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
  if (holds != SinkHolds::latest) state.execute("DELETE FROM refills WHERE sink = ? AND is_replay = 0", sink);
  if (holds == SinkHolds::changes) return mark_from_history(state, sink);
  state.execute("UPDATE runs SET row_hash = NULL, overtaken = 0 WHERE sink = ? AND row_hash IS NOT NULL",
                sink);
}

void SharerSearch::watch(std::int64_t position, const Event& event) {
  add_run(runs_, hashes_, position, event);
  oldest_ = std::min(oldest_, event.time);
}

const LogPositions& SharerSearch::overtaken_by(const std::vector<std::string>& jobs) {
  // An event's time is that of its commit, a little after its row was read. With `latest`, a doubt only costs
  // a read.
  const bool is_latest =
      state_.integer("SELECT 1 FROM sinks WHERE id = ? AND holds = ?", sink_, SinkHolds::latest).has_value();
  const Duration doubt = std::chrono::seconds(is_latest ? 2 : 0);
  for (const std::string& job : jobs) {
    const auto beside = state_.integer(
        "SELECT s.id FROM sinks s JOIN jobs j ON j.id = s.job WHERE j.name = ? AND s.name = (SELECT name "
        "FROM sinks WHERE id = ?)",
        job, sink_);
    if (!beside) continue;
    search_history(state_, *beside, places_.try_emplace(job, HistoryPlace{oldest_ - doubt}).first->second,
                   hashes_, runs_, overtaken_,
                   [&](const RunView& run, const RunOfRow& own) { return run.found > own.found - doubt; });
  }
  return overtaken_;
}

void mark_overtaken(Engine& state, std::int64_t sink, std::int64_t position) {
  state.execute("UPDATE runs SET overtaken = 1 WHERE sink = ? AND position = ?", sink, position);
}

void mark_across_jobs(Engine& state, const Config& config, const std::string& job) {
  const auto configured = config.find_job(job);
  if (!configured) return;
  for (const auto& [sink, sharers] : configured->sharers) {
    std::optional<Transaction> snapshot(std::in_place, state, Transaction::Mode::read);
    const std::optional<SavedJob> saved = read_job(state, job);
    if (!saved || !saved->sinks.contains(sink) || saved->sinks.at(sink).holds != SinkHolds::changes) continue;
    const std::int64_t id = saved->sinks.at(sink).id;
    SharerSearch search(state, id);
    for_each_saved_run(state, id,
                       [&](std::int64_t position, const Event& event) { search.watch(position, event); });
    const LogPositions& overtaken = search.overtaken_by(sharers);
    snapshot.reset();
    Transaction transaction(state, Scope::of_job(saved->id));
    for (const auto& [first, end] : overtaken.ranges()) {
      for (std::int64_t position = first; position < end; ++position) mark_overtaken(state, id, position);
    }
    transaction.commit();
  }
}

}  // namespace rowcall::state
