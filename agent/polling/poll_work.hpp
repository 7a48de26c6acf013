#pragma once

#include <exception>
#include <set>

#include "agent/pipeline/arrivals.hpp"
#include "agent/polling/job_tables.hpp"
#include "agent/polling/scheduled_work.hpp"
#include "agent/runtime/admission.hpp"

namespace rowcall {

// The polls of a job with tables: takes batches from each table's source, through the pipeline, to the store.
class PollWork : public ScheduledWork {
 public:
  PollWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
           Stopwatch::time_point first_poll);

 private:
  using Table = JobTables::Table;

  struct TableFailure {
    // The job reports the first of these kinds that it has.
    enum class Kind { turn_awaited, stopped, failed, locked };

    Kind kind;
    pg::QualifiedName table;
    std::exception_ptr exception;
  };

  Polled poll(const state::JobRow& row, Due due, state::Health& health) override;
  std::optional<Stopwatch::time_point> between_polls() override;
  void end_run() override {
    if (ticket_) ticket_->end_run(Stopwatch::now());
  }
  std::vector<TableFailure> poll_tables(pg::Connection& connection, Due due, Polled& polled);
  bool may_be_split() const { return tables_.only() != nullptr || !may_import(); }
  bool tables_take_turns() const;
  void throw_unless_gone(const std::vector<TableFailure>& failures, pg::Connection& connection);
  void warn_of_unknown_exclusions();
  PollRequest request_for(const TableSpec& table, Due due);
  void read_batches(Table& table, pg::Connection& connection, Generator<Batch> batches, bool may_wait,
                    const std::function<bool(Batch&)>& take);
  Duration sweep_interval(const TableSpec& table) const;
  std::int64_t sweep_slice(Table& table, Stopwatch::time_point began);
  void poll_table(Table& table, pg::Connection& connection, Due due, Polled& polled, Duration turn);
  void save(Table& table, Batch& batch, PollArrivals& arrivals);
  void warn_of_missing_index(Table& table);
  void drop_old_writes(Table& table, Time poll_began);
  // A job with ticks delivers at no other time, so it leaves nothing for later.
  bool comes_back_soon() const { return job_->policies.defers_work && !config_.schedule; }
  bool may_import() const { return config_.import_threshold && !schedule().is_catching_up(); }

  JobTables tables_{*job_};
  std::set<std::size_t> patterns_without_index_;  // By entry. One warning serves all their tables.
  bool checks_exclusions_ = job_->policies.repeats_warnings;  // Otherwise only a first poll does.
  std::optional<Admission::Ticket> ticket_;  // It is made at the first poll, once there is a waker.
  std::size_t first_table_;
  std::optional<std::size_t> next_table_;  // A poll that has given way goes on with this one.
  Stopwatch::duration sweep_turn_{0};      // The present turn at sweeping has taken this long.
  Stopwatch::time_point sweeps_rest_until_;
  bool sweep_has_failed_ = false;
  std::optional<std::int64_t> budget_;  // A poll that has to wait goes on with what is left of it.
  Stopwatch::time_point budget_given_;
};

}  // namespace rowcall
