#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "agent/loops/attribution.hpp"
#include "agent/pipeline/intake.hpp"
#include "agent/pipeline/running_job.hpp"
#include "agent/polling/job_record.hpp"
#include "agent/state/table_memory.hpp"
#include "cursor/poller.hpp"

namespace rowcall {

// One table of a running job: its poller, and the making of events from the changes that this finds.
class WatchedTable {
 public:
  // The job and the record outlive it.
  WatchedTable(RunningJob& job, std::size_t index, JobRecord& record);

  // With `may_import`, the events are held, and the caller releases them afterwards.
  Poller::Result poll(pg::Connection& connection, Stopwatch::time_point due, PollBudget& budget,
                      const std::function<bool()>& may_go_on, bool may_import);
  const std::string& timezone() const { return poller_.shape().timezone; }

 private:
  // What one poll has found so far.
  struct Bulk {
    std::int64_t count = 0;
    Json first_cursor;
    Json last_cursor;
  };

  void commit(Batch& batch);
  void accept(const Origin& origin, std::vector<Change>& changes);

  Event event_for(Change change, const std::shared_ptr<const Origin>& origin, Time time) const;
  void count_into_bulk(const std::vector<Change>& changes);
  void announce_first_poll(const Progress& progress) const;
  std::vector<std::vector<std::string>> hold_back_loops(std::vector<Change>& changes, Intake& intake,
                                                        const std::shared_ptr<const Origin>& origin);
  void forget_old_writes(Time poll_began);

  RunningJob& job_;
  std::size_t index_;
  const TableSpec& spec_;
  JobRecord& record_;
  state::SqliteCursorStore store_;
  Poller poller_;
  std::optional<Bulk> bulk_;
  PollProgress progress_;
  std::optional<loops::Attribution> attribution_;  // Of the page that is being saved.
  Time writes_forgotten_;
};

}  // namespace rowcall
