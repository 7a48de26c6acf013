#pragma once

#include "cursor/poll_context.hpp"
#include "cursor/read/activity.hpp"
#include "cursor/read/observation.hpp"

namespace rowcall {

// Turns one table of one job into batches of changes. It writes nothing, and serves one thread at a time.
// Invariant: the progress in memory is trusted only after a poll that ran to its end. After any other it may
// be ahead of what the caller committed, so the next poll loads it again.
class Poller {
 public:
  struct Request {
    pg::Connection& connection;
    ActivityProbe& probe;
    Stopwatch::time_point due;  // Whatever was committed before this is found.
    PollBudget& budget;
    Duration sweep_every{0};
    bool with_xmin = false;
    bool defers_sweep = false;  // The caller runs the safety sweep between polls, through sweep_step().
    // The reading of the open transactions may be this much older than `due`. The caller heeds
    // `poll_again_at`.
    Duration activity_age{0};
    LockBudget::Ticket* ticket = nullptr;  // With one, a poll may throw TurnAwaited.
  };

  struct Result {
    bool caught_up = false;
    std::optional<OpenTransaction> oldest_transaction;
    // The reading was older than `due`, so a long transaction may have committed rows that were not looked
    // for.
    std::optional<Stopwatch::time_point> poll_again_at;
  };

  // The store outlives the poller.
  Poller(TableSpec spec, CursorStore& store) : spec_(std::move(spec)), store_(store) {}

  // The generator throws Error, ServerBehind or Stopped, and may be dropped at any batch; the next poll goes
  // on from what was committed. It may be using the connection, to read ahead, for as long as it lives.
  Generator<Batch> poll(Request request) { return run(request, Task::poll, {}); }
  // Forgets the table's past and makes `start` its base, without taking a row.
  Generator<Batch> restart(Request request, Start start) {
    return run(request, Task::restart, std::move(start));
  }
  // Whether the safety sweep has work to do, going by what the last poll saw.
  bool wants_sweep(Duration sweep_every) const;
  // Does a few milliseconds of it.
  Generator<Batch> sweep_step(Request request) { return run(request, Task::sweep_step, {}); }

  // Gives the top check that a poll is likely to make in place of itself, so that the caller can have those
  // of many tables read together. It is null if there is none.
  const TopCheck* likely_top_check(const ActivityReading& activity) const;

  // Its `start` is the beginning once the table has been made anew.
  const TableSpec& spec() const { return spec_; }
  const Result& result() const { return result_; }
  bool takes_many_locks() const { return shape_ && shape_->lock_cost.is_high(); }
  // Both are valid from a poll's first batch, or its end, until a poll throws.
  const TableShape& shape() const { return *shape_; }
  const Progress& progress() const { return *progress_; }

 private:
  enum class Task { poll, restart, sweep_step };

  // What a poll saw that left nothing to do. Polls are skipped while the database shows the same, or else
  // while the top of the table does.
  struct IdleState {
    ServerState server;
    std::string snapshot;
    std::string other_transactions;
    Time since;
    std::optional<TopCheck> top_check;
    int top_checks_passed = 0;
    // The last top check was sent after this reading, so it holds while the database shows the same.
    std::shared_ptr<const ActivityReading> checked_after;

    bool is_at_rest_in(const ActivityReading& activity) const {
      return activity.snapshot == snapshot && activity.others == other_transactions;
    }
    bool was_checked_in(const ActivityReading& activity) const {
      return checked_after && activity.snapshot == checked_after->snapshot &&
             activity.others == checked_after->others;
    }
  };

  Generator<Batch> run(Request request, Task task, std::optional<Start> restart);
  bool can_skip(const Request& request);
  bool trusts_top_check(const ActivityReading& activity) const;
  bool is_top_unchanged(const Request& request, const std::shared_ptr<const ActivityReading>& activity);
  Duration staggered(Duration lifetime) const;
  void note_idle(const Observation& seen, const ActivityReading& activity);
  void take_turn(const Request& request);
  std::shared_ptr<const ActivityReading> read_activity(const Request& request);
  void report_activity(const Request& request, const ActivityReading& activity);
  void load(bool restart);
  Generator<Batch> full_poll(const Request& request, const std::optional<Start>& restart);
  Generator<Batch> one_sweep_step(const Request& request);
  PollContext context_for(const Request& request, const Observation& seen);
  Observation observe(const Request& request, std::optional<Time> activity_clock);
  bool is_made_anew(const Observation& seen) const;
  Generator<Batch> handle_set_back(PollContext& poll, const Observation& seen);
  Generator<Batch> read_changes(PollContext& poll, bool sweep_due);
  Generator<Batch> start_copy(PollContext& poll);
  bool is_sweep_due(const Request& request) const;
  bool is_settled() const;
  std::optional<OpenTransaction> oldest_of(const Activity& activity) const;

  TableSpec spec_;
  CursorStore& store_;
  PageSize page_size_;
  std::optional<TableShape> shape_;
  Stopwatch::time_point described_;
  std::optional<Progress> progress_;
  LastCheckpoint last_checkpoint_;
  Result result_;
  std::optional<IdleState> idle_;
  std::pair<std::string, Stopwatch::time_point> rest_;  // The snapshot has been this one since then.
  // A top check's key and result. It was made before the poll that `idle_` comes from.
  std::pair<std::string, TopDigests::Digest> top_digest_;
  CursorValue last_maximum_;    // It was read under the present `shape_`.
  std::string server_started_;  // This names the server to the lock budget.
  std::string swept_snapshot_;
  bool needs_poll_ = true;  // No step of the safety sweep may come before the next poll.
  // This is empty if an equal snapshot would not show that the table is unchanged.
  std::string last_snapshot_;
};

}  // namespace rowcall
