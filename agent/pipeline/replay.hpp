#pragma once

#include "agent/config/config.hpp"
#include "agent/state/job_store.hpp"
#include "cursor/read/matching_rows.hpp"

namespace rowcall {

// Sends the rows of one table again, as they are now.
// Invariant: a sink never gets an older version of a row from a replay after a newer one from a poll. If the
// job has found any event while a page was read, that page's rows are read once more before their tries.
class Replay {
 public:
  // The first three arguments outlive it. With no `sinks`, the events are for all of the job's.
  Replay(pg::Connection& connection, const JobConfig& job, const TableSpec& table,
         const std::string& condition, std::vector<std::string> sinks);

  bool has_more() const { return rows_.has_more(); }
  // Each goes through the next page, and gives the number of its rows that fire. They throw Error.
  std::int64_t count_page() { return std::ssize(next_events()); }
  std::int64_t queue_page(state::JobStore& store);

 private:
  std::vector<Event> next_events();
  void add_related(std::vector<Event>& events);

  pg::Connection& connection_;
  const JobConfig& job_;
  const TableSpec& table_;
  const std::vector<std::string> sinks_;
  MatchingRows rows_;
};

}  // namespace rowcall
