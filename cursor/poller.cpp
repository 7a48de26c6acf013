#include "cursor/poller.hpp"

#include "cursor/poll.hpp"

namespace rowcall {

Generator<Batch> Poller::poll(PollRequest request) {
  if (can_skip(request)) co_return;
  begin(false);
  const std::optional<Start> no_reset;
  co_yield whole_poll(request, no_reset);
}

// What is written while a reset builds a copy must fire, which only a poll can do. So the reset ends there.
Generator<Batch> Poller::reset(PollRequest request, Start start) {
  begin(true);
  const std::optional<Start> reset_to = std::move(start);
  for (auto batches = whole_poll(request, reset_to); std::optional<Batch> batch = batches.next();) {
    if (!batch->changes.empty()) co_return;
    co_yield *batch;
  }
}

// Anything out of the ordinary is left to the next poll.
Generator<Batch> Poller::sweep_slice(PollRequest request) {
  begin(false);
  const std::string described_version = shape_ != nullptr ? shape_->catalog_version : "";
  const Observation seen = observe(request, std::nullopt);
  if (seen.catalog_version == described_version && sweep_owed_since(request.sweep_every) &&
      progress_->server.is_unchanged(seen.server)) {
    Poll poll(watched(request), *progress_, seen);
    idle_.note_read(poll.snapshot());
    Generator<Finds> work = poll.sweep_slice();
    co_yield batches_of(work, request);
  } else {
    idle_.wake();
    needs_poll_ = true;
    result_.caught_up = true;
  }
}

std::optional<Time> Poller::sweep_owed_since(Duration sweep_every) const {
  if (needs_poll_ || shape_ == nullptr || !progress_ || !progress_->cursor || progress_->copy ||
      !spec_.sweep_rows)
    return std::nullopt;
  const SpanSweepProgress& sweep = progress_->sweep;
  return sweep.is_due(sweep_every, reader_.now(), idle_.last_snapshot()) ? std::optional(sweep.swept)
                                                                         : std::nullopt;
}

IdlePolicy::Due Poller::due(const PollRequest& request,
                            std::shared_ptr<const ActivityReading> activity) const {
  const bool has_late_commit =
      progress_->cursor && progress_->cursor->watermarks.has_ended_below_safe(*activity);
  const Time now = reader_.now();
  return {std::move(activity), request.due, now, has_late_commit,
          progress_->copy && progress_->copy->is_sweep_due(request.sweep_every, now)};
}

const CursorValue* Poller::top_to_check(const PollRequest& request,
                                        std::shared_ptr<const ActivityReading> activity) const {
  const bool checks = result_.caught_up && idle_.is_idle() &&
                      idle_.judge(due(request, std::move(activity))) == IdlePolicy::Verdict::check_top;
  return checks ? &idle_.maximum() : nullptr;
}

bool Poller::can_skip(const PollRequest& request) {
  using enum IdlePolicy::Verdict;
  if (!result_.caught_up || !idle_.is_idle()) return false;
  const IdlePolicy::Due now = due(request, reader_.activity(request.due - request.activity_age));
  IdlePolicy::Verdict verdict = idle_.judge(now);
  if (verdict == check_top) verdict = idle_.judge_top(now, reader_.top_digest(idle_.maximum(), request.due));
  if (verdict != skip) idle_.wake();
  if (verdict != skip || (!request.sweeps_between_polls && sweep_owed_since(request.sweep_every)))
    return false;
  report(request, *now.activity);
  return true;
}

// The turn is taken first, so that a poll which has to wait for it loses nothing.
void Poller::begin(bool is_reset) {
  if (shape_ != nullptr) reader_.take_turn();
  if (std::exchange(result_, {}).caught_up && !is_reset) return;
  idle_.wake();
  progress_ = saved_.load(store_, is_reset);
}

Observation Poller::observe(const PollRequest& request, std::optional<Time> activity_clock) {
  // The server's time zone is not covered by the catalog version.
  constexpr Duration description_lifetime = std::chrono::minutes(10);
  if (shape_ != nullptr && request.due - described_ < staggered(spec_, description_lifetime)) {
    const bool has_parts = shape_->lock_cost.tables > 1 && shape_->is_table();
    Observation seen = reader_.observe({activity_clock, has_parts ? last_maximum_ : std::nullopt});
    last_maximum_ = seen.maximum.value;
    if (seen.catalog_version == shape_->catalog_version && seen.partitions < shape_->lock_cost.tables)
      return seen;
  }
  try {
    shape_ = &reader_.describe();
  } catch (const MissingTable& failure) {
    // A table that has been polled was not misspelt.
    if (!progress_ || spec_.is_match) throw;
    throw MissingTable(failure.what(), "it was dropped or renamed; put it back, or take it out of the job");
  }
  described_ = request.due;
  last_maximum_.reset();
  Observation seen = reader_.observe({activity_clock});
  last_maximum_ = seen.maximum.value;
  return seen;
}

WatchedTable Poller::watched(const PollRequest& request) const {
  return {reader_, store_, spec_, *shape_, request.budget, request.with_xmin && shape_->has_xmin};
}

Generator<Batch> Poller::whole_poll(const PollRequest& request, const std::optional<Start>& reset_to) {
  idle_.wake();
  auto activity = reader_.activity(request.due - request.activity_age);
  const Observation seen = observe(request, activity->clock);
  // A pattern's table was dropped, and another has its name. That is not so if a view is defined again, or a
  // dump is loaded into another database: those are judged by their rows, as a named table is.
  if (spec_.is_match && progress_ && shape_->is_table() && progress_->identity.table_oid != shape_->oid &&
      progress_->identity.database_oid == shape_->database_oid &&
      progress_->identity.system == seen.server.system) {
    progress_.reset();
    spec_.start = {Start::Kind::beginning};
  }
  const std::optional<Start> start = progress_ ? std::nullopt : std::optional(spec_.start);
  if (start) progress_.emplace();
  const std::optional<CursorProgress>& cursor = progress_->cursor;
  // A standby goes by transaction ids, which must be read after the maximum. That reading lists no locks.
  if (seen.server.standby || activity->server.life != seen.server.life ||
      (cursor && cursor->watermarks.is_ahead_of(*activity)))
    activity = reader_.activity_on(seen.server);

  Poll poll(watched(request), *progress_, seen);
  idle_.note_read(poll.snapshot());
  needs_poll_ = false;
  Generator<Finds> work = reset_to ? poll.reset(*activity, *reset_to) : poll.run(*activity, start, request);
  co_yield batches_of(work, request);
  report(request, *activity);
  if (!result_.caught_up || reset_to) co_return;

  if (poll.has_swept_copy()) idle_.note_copy_swept(seen.snapshot);
  const bool is_settled =
      !cursor || (cursor->future_rows == 0 && cursor->watermarks.safe == cursor->watermarks.top);
  if (!is_settled || !shape_->is_stored() || activity->standby) co_return;
  IdlePolicy::Idle idle{seen.server, seen.snapshot, activity->others, reader_.now()};
  // Without the place in the log, a crash of the server may not show in its life.
  if (cursor && shape_->has_xmin && seen.server.wal) idle.maximum = seen.maximum.value;
  idle.trusts_statistics = cursor && cursor->writes_at_last_reread;
  idle_.note_idle(std::move(idle), request.due);
}

Generator<Batch> Poller::batches_of(Generator<Finds>& work, const PollRequest& request) {
  while (std::optional<Finds> finds = work.next()) {
    Batch batch{.changes = std::move(finds->changes), .may_stop = finds->then != Finds::Then::go_on};
    batch.rows_read =
        std::max({std::ssize(batch.changes), std::ssize(finds->edit.put_rows), finds->rows_listed});
    batch.starts_watching = finds->starts_watching;
    batch.is_first = finds->is_first;
    if (request.budget)
      request.budget = std::max<std::int64_t>(0, *request.budget - std::ssize(batch.changes));
    if (finds->then != Finds::Then::may_stop_unsaved) {
      batch.checkpoint =
          saved_.checkpoint(*progress_, std::move(finds->edit), !batch.changes.empty(), finds->is_durable);
    }
    const bool is_spent = batch.may_stop && request.budget == 0;
    if (batch.checkpoint || batch.may_stop) co_yield batch;
    if (is_spent) co_return;
  }
  result_.caught_up = true;
}

void Poller::report(const PollRequest& request, const ActivityReading& activity) {
  static const Watermarks none;
  const Watermarks& marks = progress_->cursor ? progress_->cursor->watermarks : none;
  result_ = {result_.caught_up};
  if (activity.sent < request.due && marks.has_floor_below_safe())
    result_.poll_again_at = activity.sent + request.activity_age;
  for (const OpenTransaction& transaction : activity.open) {
    const Time since = marks.first_seen(transaction);
    if (transaction.own || (result_.oldest_since && *result_.oldest_since <= since)) continue;
    result_.oldest_since = since;
    result_.oldest_pid = transaction.pid;
  }
}

}  // namespace rowcall
