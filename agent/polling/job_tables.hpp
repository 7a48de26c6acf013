#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/pipeline/running_job.hpp"
#include "cursor/poller.hpp"

namespace rowcall {

// The tables that a job polls, each with its poller. Those of its patterns follow the database's catalog.
// Invariant: the store has registered every table that is here.
class JobTables {
 public:
  struct Table {
    Table(TableSpec table, std::int64_t saved_id, state::JobStore& job_store)
        : spec(std::move(table)), id(saved_id), store(job_store.open_table(id)) {}

    const TableSpec spec;
    const std::int64_t id;
    const std::unique_ptr<CursorStore> store;
    Poller poller{spec, *store};
    Time writes_dropped_until;
    bool was_index_missed = false;
  };

  // A job with a pattern has no tables until its first listing. The job outlives this.
  explicit JobTables(const RunningJob& job);

  // Lists the tables again, unless `activity` shows that nothing was committed between the last listing and
  // `due`. Both of these throw, and may end the life of any table.
  void refresh(pg::Connection& connection, const ActivityReading& activity, Stopwatch::time_point due);
  void list(pg::Connection& connection);

  bool has_patterns() const { return has_patterns_; }
  bool contains(const pg::QualifiedName& name) const;
  const std::vector<std::unique_ptr<Table>>& all() const { return tables_; }

 private:
  void warn_of_empty_patterns(const std::vector<TableSpec>& present) const;

  const RunningJob& job_;
  const bool has_patterns_;
  std::vector<std::unique_ptr<Table>> tables_;
  std::optional<Stopwatch::time_point> listed_;
  std::string listed_snapshot_;  // The database showed this before the last listing,
  ServerLife listed_life_;       // and in this life.
};

}  // namespace rowcall
