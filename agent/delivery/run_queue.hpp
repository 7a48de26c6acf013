#pragma once

#include <cstdint>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "agent/state/runs.hpp"

namespace rowcall {

// The runs of one job for one sink: those that are next, in memory, and what has to be saved about the rest.
// A run that is taken out stays unfinished in the state file until it has been handed back and saved.
class RunQueue {
 public:
  using List = std::list<state::Run>;

  RunQueue(state::Sqlite& state, std::int64_t job, std::int64_t sink);

  // By position. Runs are taken by splicing them out.
  List& ready() { return ready_; }
  // With `only_first`, none is loaded from behind a run that is not due.
  void load_due(Time time, std::size_t most, bool only_first);
  // Adds the log's next chunk to the end of ready(), unless that is full.
  bool load_logged(std::int64_t log_end);

  // Each takes the run out of its list.
  void finish(List& from, List::iterator run, bool skipped, Time time);
  void keep(List& from, List::iterator run);  // With its own fate: waiting, retrying or failed.
  void put_back(List& runs);

  bool waits_behind_another(const state::Run& run);
  // The first run that is retrying, waiting or failed, and not in memory.
  std::optional<std::int64_t> first_kept();

  state::SinkPlace& place() { return place_; }
  bool has_unsaved_fates() const { return !kept_.empty() || !removed_.empty(); }
  // The list of finished runs is saved now and then, unless `everything` is set.
  void save(bool everything);

  std::optional<Time> next_due() const { return next_due_; }
  bool has_due_runs(std::int64_t log_end) const { return !ready_.empty() || read_ < log_end; }
  bool any_waiting() const { return any_waiting_; }

 private:
  void load_chunk();
  void leave(const state::Run& run);

  state::Sqlite& state_;
  std::int64_t job_;
  state::Runs runs_;
  state::SinkPlace place_;
  std::int64_t read_;  // The log has been loaded up to here.
  List ready_;
  std::size_t bytes_in_memory_ = 0;
  std::set<std::int64_t> loaded_;  // The saved runs that are in memory.
  std::optional<Time> next_due_ = Time();
  bool any_waiting_;
  std::optional<std::optional<std::int64_t>> first_kept_;

  List kept_;
  std::unordered_set<std::string> kept_groups_;
  List removed_;
  std::vector<state::FinishedRun> finished_;
  Stopwatch::time_point finished_saved_;
  state::Tally tally_;
  state::SinkPlace saved_place_;
};

}  // namespace rowcall
