#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "agent/state/reports/report.hpp"
#include "agent/state/sql/engine.hpp"

// The finished runs in the state, encoded as in history_codec.hpp. A sink's latest few are in its own
// row, which each acknowledgement writes anyway. The others are in compressed chunks, with no index of keys:
// keeping one would slow every delivery, and a search reads millions of runs a second.
namespace rowcall::state {

// The runs of a chunk.
class HistoryChunk {
 public:
  // The row begins with the chunk's `size` and `runs`.
  HistoryChunk(const Engine& state, const Query& row);
  std::string_view bytes() const { return {bytes_.get(), size_}; }

 private:
  std::size_t size_;
  std::unique_ptr<char[]> bytes_;
};

// A sink's latest runs, as its row is to have them.
struct RecentRuns {
  std::optional<Time> oldest;
  std::string bytes;
};

// For these the caller holds a transaction.
// Makes room by dropping the oldest runs of any sink. Unless there is no history, it gives what the caller is
// to write into the sink's row.
std::optional<RecentRuns> add_to_history(Engine& state, std::int64_t sink, std::span<const FinishedRun> runs);
// This writes that too, and has no regard to room.
void write_history(Engine& state, std::int64_t sink, std::span<const FinishedRun> runs);
void set_history_limit(Engine& state, std::int64_t bytes);
HistoryReport read_history_report(Engine& state);

// These work in steps, each with a transaction of its own.
// Drops the runs that finished before the limit, and those for which there is no room any longer.
void expire_history(Engine& state, Time limit);
void drop_history_of(Engine& state, std::int64_t sink);

}  // namespace rowcall::state
