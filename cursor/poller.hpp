#pragma once

#include "cursor/idle/idle_policy.hpp"
#include "cursor/saved_progress.hpp"
#include "cursor/sweep_plan.hpp"

namespace rowcall {

// The source that needs only SELECT. It decides whether a poll is needed, runs one, and makes batches of what
// that finds. Its members mean what those of Source do.
// Invariant: the progress in memory is trusted only after a poll that ran to its end. After any other it may
// be ahead of what the caller committed, so the next poll loads it again.
class Poller {
 public:
  // All three outlive it. It keeps the spec's `start` as Source::spec() describes.
  Poller(TableSpec& spec, TableReader& reader, CursorStore& store)
      : spec_(spec), reader_(reader), store_(store) {}

  Generator<Batch> poll(PollRequest request);
  Generator<Batch> reset(PollRequest request, Start start);
  // It yields nothing.
  Generator<Batch> foresee(PollRequest request);
  // Nor do these two. Their last two arguments outlive them.
  Generator<Batch> read_chosen(PollRequest request, const RowChoice& choice, ChosenRows& chosen);
  Generator<Batch> trace(PollRequest request, const std::string& key, RowTrace& trace);
  std::optional<OwedSweep> sweep_owed(const PollRequest& request) const;
  Generator<Batch> sweep_slice(PollRequest request);
  // Loads the progress ahead of the next poll, which may then be given readings that were made from now on.
  void load() {
    begin(false);
    is_loaded_ = true;
  }
  // A poll that finds this server has nothing more to ask about it.
  bool knows(const ServerState& server) const {
    return has_started() && progress_->server.is_unchanged(server) &&
           !progress_->server.needs_details(server);
  }
  // If the next poll may check the table's top in place of itself, this gives the value from which.
  const CursorValue* top_to_check() const { return idle_.may_check_top() ? &idle_.maximum() : nullptr; }
  // After a failure, the table may not be as it was described.
  void forget_shape() {
    shape_ = nullptr;
    idle_.wake();
  }

  const PollResult& result() const { return result_; }
  const TableShape* shape() const { return shape_; }
  const Progress& progress() const { return *progress_; }

 private:
  bool can_skip(const PollRequest& request);
  IdlePolicy::Due due(const PollRequest& request, std::shared_ptr<const ActivityReading> activity) const;
  void begin(bool is_reset);
  Observation observe(const PollRequest& request, std::optional<Time> activity_clock);
  std::shared_ptr<const ActivityReading> activity_for(const Observation& seen,
                                                      std::shared_ptr<const ActivityReading> listed);
  WatchedTable watched(const PollRequest& request) const;
  SweepPlan::Moment moment(const PollRequest& request) const {
    return {*progress_, *shape_, request, idle_.last_snapshot()};
  }
  bool has_started() const { return progress_ && !progress_->awaited && !progress_->capture; }
  Generator<Batch> look(const PollRequest& request, bool is_reset,
                        std::shared_ptr<const ActivityReading>& activity, Observation& seen);
  Generator<Batch> reset_until_a_change(const PollRequest& request, const std::optional<Start>& start);
  Generator<Batch> whole_poll(const PollRequest& request, const std::optional<Start>& reset_to);
  Generator<Batch> batches_of(Generator<Finds>& work, const PollRequest& request);
  void report(const PollRequest& request, const ActivityReading& activity);

  TableSpec& spec_;
  TableReader& reader_;
  CursorStore& store_;
  const TableShape* shape_ = nullptr;
  Stopwatch::time_point described_;
  CursorValue last_maximum_;  // It was read under the present shape.
  std::optional<Progress> progress_;
  SavedProgress saved_;
  PollResult result_;
  IdlePolicy idle_{spec_};
  SweepPlan sweep_plan_{spec_, reader_};
  bool is_loaded_ = false;  // Nothing has used the progress since load().
  bool needs_poll_ = true;  // No slice of a sweep may come before the next poll.
};

}  // namespace rowcall
