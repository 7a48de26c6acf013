#pragma once

#include <deque>

#include "agent/pipeline/arrivals.hpp"
#include "agent/polling/scheduled_work.hpp"
#include "cursor/poller.hpp"

namespace rowcall {

// The polls of a job with tables: takes batches from each table's poller, through the pipeline, to the store.
class PollWork : public ScheduledWork {
 public:
  PollWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
           Stopwatch::time_point first_poll);

 private:
  struct Table {
    Table(const TableSpec& table, const RunningJob& job)
        : spec(table), id(job.saved.id_of(table)), store(job.store->open_table(id)) {}

    const TableSpec& spec;
    const std::int64_t id;
    const std::unique_ptr<CursorStore> store;
    Poller poller{spec, *store};
    std::optional<PollArrivals> arrivals;  // They outlast a poll that is put off.
    Time writes_dropped_until;
    bool was_index_missed = false;
  };

  Polled poll(const state::JobRow& row, Due due, state::Health& health) override;
  std::optional<Stopwatch::time_point> between_polls() override;
  void end_run() override {
    if (ticket_) ticket_->end_run(Stopwatch::now());
  }
  Poller::Request request_for(const Table& table, pg::Connection& connection, Due due);
  void read_batches(Table& table, pg::Connection& connection, Generator<Batch> batches, bool may_wait,
                    const std::function<bool(Batch&)>& take);
  Duration sweep_interval(const Table& table) const;
  void poll_table(Table& table, pg::Connection& connection, Due due, Polled& polled);
  void save(Table& table, Batch& batch, PollArrivals& arrivals);
  void warn_of_missing_index(Table& table);
  void drop_old_writes(Table& table, Time poll_began);
  bool may_import() const { return config_.import_threshold && !schedule().is_catching_up(); }

  std::deque<Table> tables_;
  std::optional<LockBudget::Ticket> ticket_;  // It is made at the first poll, once there is a waker.
  std::size_t first_table_;
  Stopwatch::time_point next_sweep_step_;
  bool sweep_has_failed_ = false;
  PollBudget budget_;  // A poll that has to wait goes on with what is left of it.
  Stopwatch::time_point budget_given_;
};

}  // namespace rowcall
