#pragma once

#include <memory>
#include <string>
#include <vector>

#include "agent/pipeline/arrivals.hpp"
#include "agent/pipeline/running_job.hpp"
#include "agent/polling/remembered_spans.hpp"
#include "cursor/source.hpp"

namespace rowcall {

// The tables that a job polls, each with its source. Those of its patterns follow the database's catalog.
// Invariant: the store has registered every table that is here.
class JobTables {
 public:
  struct Table {
    Table(TableSpec table, std::int64_t saved_id, const RunningJob& job)
        : id(saved_id),
          store(std::make_unique<RememberedSpans>(job.store->open_table(id))),
          source(job.database->sources().open(for_frozen_sinks(std::move(table), job), *store)) {}

    const std::int64_t id;
    const std::unique_ptr<RememberedSpans> store;
    const std::unique_ptr<Source> source;
    const TableSpec& spec = source->spec();
    std::optional<PollArrivals> arrivals;  // They outlast a poll that is put off.
    // These two are of the job's present poll, which may have been put off several times.
    std::optional<Stopwatch::time_point> caught_up_to;
    bool has_given_way = false;
    Time writes_dropped_until;
    bool was_index_missed = false;
    bool is_prepared = false;  // For its first poll.
  };

  // A job with a pattern has no tables until its first listing. The job outlives this.
  explicit JobTables(const RunningJob& job);

  // Lists the tables again, unless nothing was committed between the last listing and the time at which the
  // poll is due. Both of these throw, and may end the life of any table.
  void refresh(pg::Connection& connection, const PollRequest& request);
  void list(pg::Connection& connection);

  // Prepares the first poll of the table at this place, unless that is done, and of some that follow it.
  void prepare_from(std::size_t place, pg::Connection& connection, const PollRequest& request);

  bool has_patterns() const { return has_patterns_; }
  // This is null if the job has, or may come to have, several tables.
  Table* only() const { return !has_patterns_ && tables_.size() == 1 ? tables_[0].get() : nullptr; }
  bool contains(const pg::QualifiedName& name) const;
  const std::vector<std::unique_ptr<Table>>& all() const { return tables_; }

 private:
  static TableSpec for_frozen_sinks(TableSpec table, const RunningJob& job);
  std::vector<std::string> listed_names() const;
  void warn_of_empty_patterns(const std::vector<TableSpec>& present) const;

  const RunningJob& job_;
  const bool has_patterns_;
  std::vector<std::unique_ptr<Table>> tables_;
  std::optional<Stopwatch::time_point> listed_;
  Stopwatch::time_point logs_listed_;
  std::optional<std::string> listed_mark_;  // The database had this commit mark before the last listing.
};

}  // namespace rowcall
