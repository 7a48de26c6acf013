#pragma once

#include <unordered_map>

#include "agent/delivery/row_finder.hpp"
#include "agent/pipeline/running_job.hpp"

namespace rowcall {

// Whether the sink's receiver follows a table's updates or deletes, and must end with each row's newest
// version.
bool follows_changes(const JobConfig& job, const SinkConfig& sink);

// Gives a run its row and its `related` rows as they are now, if the sink may have had newer ones than its
// event's. For a sink with `latest` that is every saved run, since later events may have passed it.
// A job of inserts sends a row only once, so there the event itself goes if the row could not.
// Invariant: once a row has been read here, so is every event of it that was found before then. Such an event
// may still be in the log, and would undo what has been sent.
class Rereader {
 public:
  // All outlive it.
  Rereader(const RunningJob& job, const SinkConfig& sink, RowFinder& finder)
      : job_(job), sink_(sink), finder_(finder), follows_changes_(follows_changes(*job.config, sink)) {}

  // The runs that come next, by position. A sink that takes many in a try has their rows read together.
  void look_ahead_in(const std::list<state::Run>& ready) { ready_ = &ready; }

  // Sets the run's `reread`, unless it goes with its own event. Gives the outcome of one that gets no try.
  std::optional<Outcome> read(state::Run& run);
  // For a run whose event has a fault.
  Outcome outcome_of_fault(state::Run& run) const;

 private:
  struct Ahead {
    RowFinder::Found found;
    std::string related;  // Empty if it has not been read.
  };

  // What has become of the table that some events name.
  struct Table {
    std::string name;
    std::optional<TableSpec> spec;  // Nothing if it is not among the job's tables.
    bool has_left = false;          // It was among them.
    Stopwatch::time_point asked;
  };

  const Table& table_of(const Event& event);
  bool may_be_stale(const state::Run& run);
  bool is_the_jobs_own(const Table& table, const Event& event) const;
  bool replaces_insert(const Table& table, const Event& event, const Event& current) const;
  std::optional<Ahead> take_ahead(const TableSpec& table, const state::Run& run);
  void read_ahead(const TableSpec& table, std::span<const state::Run* const> runs);
  std::optional<Event> as_it_is_now(const Event& event, RowFinder::Found& found) const;
  bool is_kept_in_one_place(const Event& event, const std::string& row, const std::string& other_row) const;

  const RunningJob& job_;
  const SinkConfig& sink_;
  RowFinder& finder_;
  const bool follows_changes_;
  std::unordered_map<std::size_t, Time> read_at_;  // By a hash of the row; an equal one only costs a read.
  Time last_read_at_;
  std::map<std::string, Table> tables_;  // By the name that the events have.
  const std::list<state::Run>* ready_ = nullptr;
  // By position. It has nothing for a run that is to be read by itself.
  std::map<std::int64_t, std::optional<Ahead>> ahead_;
  Stopwatch::time_point read_ahead_at_;
};

}  // namespace rowcall
