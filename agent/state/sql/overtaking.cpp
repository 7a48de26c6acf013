#include "agent/state/sql/overtaking.hpp"

#include <unordered_map>

#include "agent/state/codecs/event_codec.hpp"
#include "agent/state/codecs/history_codec.hpp"
#include "agent/state/sql/history.hpp"

namespace rowcall::state {
namespace {

constexpr std::size_t remembered_bits = std::size_t{1} << 20;

// This is FNV-1a, since the value is saved and std::hash may change with the library.
std::optional<std::int64_t> row_hash(std::string_view table, std::string_view key) {
  if (key.empty()) return std::nullopt;
  std::uint64_t hash = 0xcbf29ce484222325;
  for (const std::string_view part : {table, std::string_view("\n"), key}) {
    for (const unsigned char byte : part) hash = (hash ^ byte) * 0x100000001b3;
  }
  return static_cast<std::int64_t>(hash);
}

std::size_t bit_of(std::int64_t hash) {
  return static_cast<std::uint64_t>(hash ^ (hash >> 32)) % remembered_bits;
}

void mark_from_history(Engine& state, std::int64_t sink) {
  struct Saved {
    std::int64_t position;
    std::int64_t number;
    bool is_overtaken = false;
  };
  std::unordered_map<std::int64_t, std::vector<Saved>> by_row;
  for (auto run = state.scan("SELECT position, event FROM runs WHERE sink = ?", sink); run.next();) {
    const Event event = EventReader(run.view(1)).next();
    if (const auto hash = row_hash(event.origin->table, key_of(event)))
      by_row[*hash].push_back({run.integer(0), event.id.number});
  }
  if (by_row.empty()) return;

  const auto search = [&](std::string_view bytes) {
    HistoryReader reader(bytes);
    while (const RunView* run = reader.next()) {
      const auto hash = row_hash(run->table, run->key);
      const auto row = hash && run->status == RunStatus::ok ? by_row.find(*hash) : by_row.end();
      if (row == by_row.end()) continue;
      for (Saved& saved : row->second) saved.is_overtaken |= saved.number < run->id.number;
    }
  };
  for (auto row = state.query("SELECT recent FROM sinks WHERE id = ?", sink); row.next();)
    search(row.view(0));
  for (auto chunk = state.scan("SELECT size, runs FROM history WHERE sink = ?", sink); chunk.next();)
    search(HistoryChunk(state, chunk).bytes());

  for (const auto& [hash, runs] : by_row) {
    for (const Saved& run : runs) {
      state.execute("UPDATE runs SET row_hash = ?, overtaken = ? WHERE sink = ? AND position = ?", hash,
                    run.is_overtaken, sink, run.position);
    }
  }
}

}  // namespace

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
  const auto hash = applies() ? row_hash(event.origin->table, key_of(event)) : std::nullopt;
  if (hash) remember(*hash);
  ++saved_since_asked_;
  return hash;
}

void Overtaking::mark(std::span<const FinishedRun> finished) {
  // Most of those runs may be long gone, and each would still cost statements.
  if (saved_since_asked_ > remembered_bits / 16) applies_.reset();
  if (finished.empty() || !applies() || rows_.empty()) return;
  for (const FinishedRun& run : finished) {
    const auto hash = run.skipped || !run.origin ? std::nullopt : row_hash(run.origin->table, run.key);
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

}  // namespace rowcall::state
