#pragma once

#include "agent/pipeline/arrivals.hpp"
#include "agent/pipeline/intake.hpp"
#include "agent/runtime/database_access.hpp"

namespace rowcall {

// Reads rows of one table outside its polls, and commits events for them, a page at a time.
// Invariant: the job's copy has each row as its event does, and no poll has saved anything between the read
// and the commit. So whatever happens to the row afterwards is found, and comes later in the log.
class ChosenRowsReader {
 public:
  static constexpr std::size_t most_rows = 2000;  // Of a page.

  // The first three outlive it.
  ChosenRowsReader(const JobConfig& job, state::JobStore& store, DatabaseAccess& database, TableSpec table,
                   std::int64_t table_id);

  const TableSpec& table() const { return table_; }
  // How many of the wanted rows to choose. A smaller page is likelier to get in between two polls.
  std::size_t fit(std::size_t wanted) const { return std::max<std::size_t>(wanted >> conflicts_, 1); }
  ChosenRows read(pg::Connection& connection, const RowChoice& choice);
  // Of the last page.
  const TableShape& shape() const { return *source_->shape(); }
  // For a row of the last page. Nothing if the job's `when` is false.
  std::optional<Event> event_of(Change change, EventSource source,
                                const std::vector<std::string>& sinks) const;
  // Commits the last page's batch and these events after it. Nothing if the page has to be read again.
  std::optional<state::Appended> commit(Batch batch, std::vector<Event> events, state::Append to_save,
                                        const AddRelated& add_related);

 private:
  PollRequest request();
  state::Appended save(Batch batch, std::vector<Event> events, state::Append to_save,
                       const AddRelated& add_related);

  const JobConfig& job_;
  state::JobStore& store_;
  DatabaseAccess& database_;
  const TableSpec table_;
  const std::int64_t table_id_;
  const std::unique_ptr<CursorStore> cursor_store_;
  const std::unique_ptr<Source> source_;
  std::optional<std::int64_t> no_budget_;
  std::shared_ptr<const Origin> origin_;
  std::int64_t revision_ = 0;  // The table's, before the last read.
  int conflicts_ = 0;
};

}  // namespace rowcall
