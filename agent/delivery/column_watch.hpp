#pragma once

#include "agent/pipeline/running_job.hpp"

namespace rowcall {

// Notices when all rows of a table need a refill for a reason that the job's copy cannot show: the receiver
// has gained a column of theirs, or the job keeps no copy and reads other columns or rows than it did.
class ColumnWatch {
 public:
  // All outlive it.
  ColumnWatch(const RunningJob& job, const SinkConfig& sink, state::SinkStore& store)
      : job_(job), sink_(sink), store_(store) {}

  // Does nothing before its time.
  void look();
  // Nothing if there is nothing to watch.
  std::optional<Stopwatch::time_point> next_look() const { return next_look_; }

 private:
  std::vector<std::string> polled_tables() const;
  Json recall(const std::string& table);
  void compare(const TableSpec& table, const HeldColumns& held);

  const RunningJob& job_;
  const SinkConfig& sink_;
  state::SinkStore& store_;
  std::optional<Stopwatch::time_point> next_look_ = Stopwatch::time_point();
  int listings_ = 0;
  std::map<std::string, Json> seen_;  // As it is saved, by table.
};

}  // namespace rowcall
