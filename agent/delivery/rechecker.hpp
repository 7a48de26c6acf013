#pragma once

#include <deque>

#include "agent/delivery/row_finder.hpp"
#include "agent/pipeline/running_job.hpp"
#include "core/adaptive_size.hpp"

namespace rowcall {

// Reads a run's row again just before its try, for `recheck` and `replace_pending`. The tries that start
// together have their rows read together. Invariant: no row serves a try that starts later.
class Rechecker {
 public:
  // All outlive it.
  Rechecker(RunningJob& job, const SinkConfig& sink, RowFinder& finder)
      : job_(job), finder_(finder), size_(first_size, sink.sink->traits().events_per_try * sink.concurrency) {
    size_.set(first_size);
  }

  bool asks_the_database() const { return job_.config->recheck || job_.config->replace_pending; }
  // The runs come from this list, which is in the order of their positions.
  void look_ahead_in(std::list<state::Run>& ready) { ready_ = &ready; }
  void begin_tries();
  // Gives the outcome of a run that gets no try. Otherwise, under `recheck`, it sets the current row.
  std::optional<Outcome> check(state::Run& run, std::string& current_row);

 private:
  static constexpr std::size_t first_size = 16;

  bool needs_check(const Event& event) const;
  RowFinder::Found find(const TableSpec& table, const state::Run& run);
  void read_ahead(const TableSpec& table, const state::Run& run);

  RunningJob& job_;
  RowFinder& finder_;
  std::list<state::Run>* ready_ = nullptr;
  std::pair<std::string, std::optional<TableSpec>> last_table_;  // By its name in events.
  // By position. It has nothing for a run that is to be read by itself.
  std::deque<std::pair<std::int64_t, std::optional<RowFinder::Found>>> ahead_;
  AdaptiveSize size_;  // A `rate` or the order of entities may keep tries small.
  std::size_t used_ = 0;
};

}  // namespace rowcall
