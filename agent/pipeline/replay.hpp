#pragma once

#include "agent/pipeline/chosen_rows.hpp"

namespace rowcall {

// Sends the rows of one table again, as they are now.
class Replay {
 public:
  // The first three outlive it, and the store knows the table. With no `sinks`, the events are for all.
  Replay(const JobConfig& job, state::JobStore& store, DatabaseAccess& database, const TableSpec& table,
         const std::string& condition, std::vector<std::string> sinks);

  bool has_more() const { return has_more_; }
  // Each goes through the next page, and gives the number of its rows that fire. They throw Error.
  std::int64_t count_page();
  std::int64_t queue_page();

 private:
  ChosenRows read_page();
  std::vector<Event> events_of(std::vector<Change> rows) const;
  void go_on_after(const ChosenRows& page);
  std::size_t add_related(std::span<Event* const> events);

  const JobConfig& job_;
  state::JobStore& store_;
  const DatabaseAccess::Loan connection_;
  const std::vector<std::string> sinks_;
  ChosenRowsReader reader_;
  RowChoice choice_;
  bool has_more_ = true;
};

}  // namespace rowcall
