#pragma once

#include <unordered_map>

#include "agent/config/config.hpp"
#include "agent/state/sink_store.hpp"
#include "agent/state/sql/engine.hpp"

// A saved run is overtaken once a later event of its row has been delivered to its sink. It is marked by the
// commit that records that delivery, since the history is too short and too slow to tell it afterwards.
// The caller holds a transaction.
namespace rowcall::state {

// Knows a row by its key and its table's id, so that it stays the same when the table gets another name.
class RowHashes {
 public:
  RowHashes(Engine& state, std::int64_t sink) : state_(state), sink_(sink) {}

  // Nothing for a row without a key.
  std::optional<std::int64_t> of(std::string_view table, std::string_view key);
  // A name may go to another table between two transactions.
  void forget_tables() { tables_.clear(); }

 private:
  Engine& state_;
  const std::int64_t sink_;
  std::map<std::string, std::string, std::less<>> tables_;  // What is hashed for each name.
};

struct RunOfRow {
  std::int64_t position = 0;
  std::int64_t number = 0;  // Of its event.
  Time found;
};
using RunsByRow = std::unordered_map<std::int64_t, std::vector<RunOfRow>>;

// A chunk of a sink's history, in the order of its index.
struct HistoryPlace {
  Time newest;
  std::int64_t id = 0;
};

// Keeps the marks of one sink. Its worker alone saves runs, so this can remember which rows have any, and a
// delivery of any other row costs no statement.
class Overtaking {
 public:
  Overtaking(Engine& state, std::int64_t sink) : state_(state), sink_(sink) {}

  // Gives the `row_hash` of a run that is about to be saved.
  std::optional<std::int64_t> note_saved(const Event& event);
  // The runs of the same acknowledgement must have been saved.
  void mark(std::span<const FinishedRun> finished);

 private:
  bool applies();
  void remember(std::int64_t hash);

  Engine& state_;
  const std::int64_t sink_;
  RowHashes hashes_{state_, sink_};
  std::optional<bool> applies_;  // Until the store has been asked, `rows_` means nothing.
  std::vector<bool> rows_;       // By a part of the hash, so some are set in vain.
  std::size_t saved_since_asked_ = 0;
};

// Finds which of a sink's runs are overtaken by the deliveries of its job's sharers. Those have no order with
// it, so their history has to tell, by when each event was found.
class SharerSearch {
 public:
  SharerSearch(Engine& state, std::int64_t sink) : state_(state), sink_(sink) {}

  // All runs come before the first search.
  void watch(std::int64_t position, const Event& event);
  // It reads each chunk of the history only once.
  const LogPositions& overtaken_by(const std::vector<std::string>& jobs);

 private:
  Engine& state_;
  const std::int64_t sink_;
  RowHashes hashes_{state_, sink_};
  RunsByRow runs_;
  Time oldest_ = Time::max();
  std::map<std::string, HistoryPlace> places_;  // By job.
  LogPositions overtaken_;
};

void mark_overtaken(Engine& state, std::int64_t sink, std::int64_t position);

// Saves what the sink holds. If its saved runs can be overtaken only from now on, as after an upgrade, the
// history tells which of them are already.
void set_sink_holds(Engine& state, std::int64_t sink, SinkHolds holds);

// Marks the job's saved runs that its sharers have overtaken. It makes its own transactions.
void mark_across_jobs(Engine& state, const Config& config, const std::string& job);

}  // namespace rowcall::state
