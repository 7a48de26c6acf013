#pragma once

#include "agent/state/sink_store.hpp"
#include "agent/state/sql/engine.hpp"

// A saved run is overtaken once a later event of its row has been delivered to its sink. It is marked by the
// commit that records that delivery, since the history is too short and too slow to tell it afterwards.
// The caller holds a transaction.
namespace rowcall::state {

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
  std::optional<bool> applies_;  // Until the store has been asked, `rows_` means nothing.
  std::vector<bool> rows_;       // By a part of the hash, so some are set in vain.
  std::size_t saved_since_asked_ = 0;
};

// Saves what the sink holds. If its saved runs can be overtaken only from now on, as after an upgrade, the
// history tells which of them are already.
void set_sink_holds(Engine& state, std::int64_t sink, SinkHolds holds);

}  // namespace rowcall::state
