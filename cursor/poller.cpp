#include "cursor/poller.hpp"

#include "cursor/capture_source.hpp"
#include "cursor/compare/chosen_page.hpp"
#include "cursor/poll.hpp"
#include "cursor/row_tracer.hpp"

namespace rowcall {

Generator<Batch> Poller::poll(PollRequest request) {
  if (can_skip(request)) co_return;
  begin(false);
  if (progress_ && progress_->capture) throw WasCaptured();
  const std::optional<Start> no_reset;
  co_yield whole_poll(request, no_reset);
  saved_.rest(*progress_);
}

// What is written while a reset builds a copy must fire, which only a poll can do. So the reset ends there.
Generator<Batch> Poller::reset(PollRequest request, Start start) {
  begin(true);
  if (progress_ && progress_->capture) progress_ = Progress{.columns = progress_->columns};
  const std::optional<Start> wanted = std::move(start);
  // Any other start ends at its first row. The copy must be up to date by then, since nothing tells the polls
  // that go on whether a row was deleted before the reset or after it.
  if (wanted->kind != Start::Kind::now && spec_.keeps_copy && progress_ && progress_->copy) {
    // This batch is not saved. It refuses a bad start before any change is dropped.
    reset_until_a_change(request, wanted).next();
    begin(true);
    const std::optional<Start> now = Start{Start::Kind::now};
    co_yield reset_until_a_change(request, now);
    begin(true);
  }
  co_yield reset_until_a_change(request, wanted);
}

Generator<Batch> Poller::reset_until_a_change(const PollRequest& request, const std::optional<Start>& start) {
  for (bool is_retry = false;; is_retry = true) {
    try {
      for (auto batches = whole_poll(request, start); std::optional<Batch> batch = batches.next();) {
        if (!batch->changes.empty()) co_return;
        co_yield *batch;
      }
      co_return;
    } catch (const Damaged&) {
      // A reset also cures spans or a copy that are damaged, and then does without them.
      if (is_retry) throw;
      progress_ = Progress{.columns = progress_->columns};
    }
  }
}

Generator<Batch> Poller::foresee(PollRequest request) {
  begin(false);
  if (!progress_ || progress_->capture) co_return;
  std::shared_ptr<const ActivityReading> activity;
  Observation seen;
  for (auto unsaved = look(request, false, activity, seen); unsaved.next();) {
  }
  const std::optional<Start> start = has_started() ? std::nullopt : std::optional(spec_.start);
  Poll poll(watched(request), *progress_, seen);
  for (auto unsaved = poll.foresee(*activity, start); unsaved.next();) {
  }
}

// To the copy, this is a poll that is cut short after one page.
Generator<Batch> Poller::read_chosen(PollRequest request, const RowChoice& choice, ChosenRows& chosen) {
  result_ = {};
  needs_poll_ = true;
  begin(false);
  std::shared_ptr<const ActivityReading> activity = reader_.activity(request.due);
  const Observation seen = observe(request, activity->clock);
  const WatchedTable table = watched(request);
  bool updates_copy = spec_.keeps_copy && has_started();
  if (updates_copy) {
    activity = activity_for(seen, std::move(activity));
    updates_copy = Poll(table, *progress_, seen).is_settled(*activity);
  }
  chosen = {.awaits_poll = spec_.keeps_copy && !updates_copy};
  if (chosen.awaits_poll && choice.needs_copy) co_return;

  const ChosenPages pages(table, updates_copy);
  ChosenPage page = choice.keys.empty() ? pages.matching(choice.condition, Position::decode(choice.after),
                                                         static_cast<std::int64_t>(choice.most))
                                        : pages.with_keys(choice.keys);
  chosen.rows = std::move(page.rows);
  if (page.next) chosen.next = page.next->encode();
  if (page.finds.edit.is_empty()) co_return;
  progress_->server.note_read(reader_.server_now());
  chosen.batch = {.changes = std::move(page.finds.changes),
                  .quiet = std::move(page.finds.quiet),
                  .checkpoint = saved_.checkpoint(*progress_, std::move(page.finds.edit), true, false)};
}

Generator<Batch> Poller::trace(PollRequest request, const std::string& key, RowTrace& trace) {
  result_ = {};
  needs_poll_ = true;
  begin(false);
  std::shared_ptr<const ActivityReading> activity = reader_.activity(request.due);
  const Observation seen = observe(request, activity->clock);
  const WatchedTable table = watched(request);
  const Progress saved = progress_.value_or(Progress());
  const RowTracer tracer(table, saved, key);
  trace = tracer.since_start(seen);
  if (!progress_) co_return;
  trace.stage = RowTrace::Stage::unsettled;
  if (!has_started()) co_return;
  activity = activity_for(seen, std::move(activity));
  if (Poll(table, *progress_, seen).is_settled(*activity)) tracer.locate(seen, trace);
}

// Anything out of the ordinary is left to the next poll.
Generator<Batch> Poller::sweep_slice(PollRequest request) {
  begin(false);
  const std::string described_version = shape_ != nullptr ? shape_->catalog_version : "";
  const Observation seen = observe(request, std::nullopt);
  if (seen.catalog_version == described_version && seen.storage == progress_->evidence.storage &&
      sweep_owed(request) && progress_->server.is_unchanged(seen.server)) {
    Poll poll(watched(request), *progress_, seen);
    sweep_plan_.prepare(moment(request), progress_->sweeps());
    Generator<Finds> work = sweep_plan_.measured(poll.sweep_slice(request.must_pause), moment(request), true);
    // A caller that stops it, as for lack of room, polls before it goes on.
    needs_poll_ = true;
    co_yield batches_of(work, request);
    needs_poll_ = !result_.caught_up;
  } else {
    idle_.wake();
    needs_poll_ = true;
    result_.caught_up = true;
  }
  saved_.rest(*progress_);
}

std::optional<OwedSweep> Poller::sweep_owed(const PollRequest& request) const {
  if (needs_poll_ || shape_ == nullptr || !progress_ || !progress_->cursor) return std::nullopt;
  return sweep_plan_.owed_between_polls(moment(request));
}

IdlePolicy::Due Poller::due(const PollRequest& request,
                            std::shared_ptr<const ActivityReading> activity) const {
  const bool has_late_commit =
      progress_->cursor && progress_->cursor->watermarks.has_ended_below_safe(*activity);
  return {std::move(activity), request.due, reader_.now(), has_late_commit};
}

bool Poller::can_skip(const PollRequest& request) {
  using enum IdlePolicy::Verdict;
  if (!result_.caught_up || !idle_.is_idle()) return false;
  const IdlePolicy::Due now = due(request, reader_.activity(request.due - request.activity_age));
  IdlePolicy::Verdict verdict = idle_.judge(now);
  if (verdict == check_top) verdict = idle_.judge_top(now, reader_.top_digest(idle_.maximum(), request.due));
  if (verdict == skip) sweep_plan_.note_poll(moment(request));
  if (verdict != skip) idle_.wake();
  if (verdict != skip || sweep_plan_.is_due_in_poll(moment(request))) return false;
  report(request, *now.activity);
  return true;
}

// The turn is taken first, so that a poll which has to wait for it loses nothing.
void Poller::begin(bool is_reset) {
  if (shape_ != nullptr) reader_.take_turn();
  const bool is_loaded = std::exchange(is_loaded_, false);
  if ((std::exchange(result_, {}).caught_up || is_loaded) && !is_reset) {
    if (progress_) saved_.resume(*progress_);
    return;
  }
  idle_.wake();
  progress_ = saved_.load(store_, is_reset);
}

Observation Poller::observe(const PollRequest& request, std::optional<Time> activity_clock) {
  // The server's time zone is not covered by the catalog version.
  constexpr Duration description_lifetime = std::chrono::minutes(10);
  if (shape_ != nullptr && request.due - described_ < staggered(spec_, description_lifetime)) {
    const bool has_parts = shape_->lock_cost.tables > 1 && shape_->is_table();
    // A poll that was asked for is likely to find a row, and then has no use for a top check.
    Observation seen = reader_.observe({activity_clock, has_parts ? last_maximum_ : std::nullopt,
                                        request.is_one_of_a_series && !request.is_awaited});
    last_maximum_ = seen.maximum.value;
    if (seen.catalog_version == shape_->catalog_version && seen.partitions < shape_->lock_cost.tables)
      return seen;
  }
  try {
    shape_ = nullptr;
    shape_ = &reader_.describe(progress_ ? progress_->columns : ColumnHistory());
  } catch (const MissingTable& failure) {
    // A table that has been polled was not misspelt.
    if (!has_started() || spec_.is_match) throw;
    throw MissingTable(failure.what(), "it was dropped or renamed; put it back, or take it out of the job");
  }
  described_ = request.due;
  last_maximum_.reset();
  Observation seen = reader_.observe({activity_clock, {}, request.is_one_of_a_series});
  if (seen.catalog_version != shape_->catalog_version)
    throw TableChanged(spec_.name.text() + " was altered while it was described");
  last_maximum_ = seen.maximum.value;
  return seen;
}

// A standby goes by transaction ids, which must be read after the maximum. That reading lists no locks.
std::shared_ptr<const ActivityReading> Poller::activity_for(const Observation& seen,
                                                            std::shared_ptr<const ActivityReading> listed) {
  const std::optional<CursorProgress>& cursor = progress_->cursor;
  const bool serves = !seen.server.standby && listed->server.life == seen.server.life &&
                      !(cursor && cursor->watermarks.is_ahead_of(*listed));
  return serves ? std::move(listed) : reader_.activity_on(seen.server);
}

WatchedTable Poller::watched(const PollRequest& request) const {
  return {reader_, store_, spec_, *shape_, request.budget, request.with_xmin && shape_->has_xmin};
}

// Does steps 1 and 2. A job is often started before the migration that makes its table, or before its grant.
// Then this yields the batch that notes the moment, and throws.
Generator<Batch> Poller::look(const PollRequest& request, bool is_reset,
                              std::shared_ptr<const ActivityReading>& activity, Observation& seen) {
  activity = reader_.activity(request.due - request.activity_age);
  const bool starts_now = !is_reset && !has_started() && spec_.start.kind == Start::Kind::now;
  const auto awaited_here = [&] {
    return AwaitedTable{spec_.name.text(), reader_.database(), activity->server.system};
  };
  if (progress_ && progress_->awaited) {
    const auto place = [](const AwaitedTable& table) {
      return std::tuple(table.name, table.database, table.system);
    };
    if (!starts_now || place(awaited_here()) != place(*progress_->awaited)) progress_.reset();
  }
  std::exception_ptr failure;
  bool is_missing = false;
  try {
    seen = observe(request, activity->clock);
    if (starts_now) reader_.require_access();
    co_return;
  } catch (const MissingTable& missing) {
    if (!starts_now || progress_ || spec_.is_match) throw;
    failure = std::current_exception();
    is_missing = !missing.may_be_hidden;
  } catch (const MissingColumn& missing) {
    if (!spec_.is_match || !has_started() || missing.former == progress_->unfollowed.former) throw;
    failure = std::current_exception();
    progress_->unfollowed.former = missing.former;
  } catch (const pg::Failure& refusal) {
    if (!starts_now || progress_ || !refusal.is(pg::Cause::no_right)) throw;
    failure = std::current_exception();
  }
  shape_ = nullptr;
  if (!progress_) {
    progress_ = Progress{.awaited = awaited_here()};
    AwaitedTable& awaited = *progress_->awaited;
    if (!is_missing) {
      awaited.writers = reader_.uncommitted();
      awaited.clock = activity->clock;
      awaited.glimpse = reader_.glimpse();
    }
    if (awaited.glimpse.is_empty) awaited.writers.reset();
  }
  Batch noted{.checkpoint = saved_.checkpoint(*progress_, {}, false, true)};
  co_yield noted;
  std::rethrow_exception(failure);
}

Generator<Batch> Poller::whole_poll(const PollRequest& request, const std::optional<Start>& reset_to) {
  idle_.wake();
  std::shared_ptr<const ActivityReading> activity;
  Observation seen;
  co_yield look(request, reset_to.has_value(), activity, seen);
  const std::optional<Start> start =
      has_started() || reset_to ? std::nullopt : std::optional(first_start(watched(request)));
  if (!progress_) progress_.emplace();
  const std::optional<CursorProgress>& cursor = progress_->cursor;
  activity = activity_for(seen, std::move(activity));

  WatchedTable table = watched(request);
  table.is_reset = reset_to.has_value();
  Poll poll(table, *progress_, seen);
  idle_.note_read(poll.snapshot());
  needs_poll_ = true;
  saved_.saves_each_sweep = !request.sweeps_between_polls && shape_->cursor;
  const std::function<bool()> sweeps = [&] {
    sweep_plan_.note_poll(moment(request));
    sweep_plan_.prepare(moment(request), progress_->sweeps());
    return sweep_plan_.sweeps_in_poll(moment(request));
  };
  Generator<Finds> work =
      reset_to ? poll.reset(*activity, *reset_to)
               : sweep_plan_.measured(poll.run(*activity, start, request, sweeps), moment(request), false);
  co_yield batches_of(work, request);
  report(request, *activity);
  result_.has_counted_skipped = poll.has_counted_skipped();
  needs_poll_ = poll.is_put_off() || !result_.caught_up || reset_to;
  if (needs_poll_) co_return;

  const bool is_settled =
      !cursor || (cursor->future_rows == 0 && cursor->watermarks.safe == cursor->watermarks.top);
  if (!is_settled || !shape_->is_stored() || activity->standby) co_return;
  IdlePolicy::Idle idle{seen.server, seen.snapshot, activity->others, reader_.now()};
  // Without the place in the log, a crash of the server may not show in its life.
  if (cursor && shape_->has_xmin && seen.server.wal) idle.maximum = seen.maximum.value;
  idle.top = seen.top;
  idle.trusts_statistics = cursor && cursor->writes_at_last_reread;
  idle_.note_idle(std::move(idle), request.due);
}

Generator<Batch> Poller::batches_of(Generator<Finds>& work, const PollRequest& request) {
  // A poll with a budget may end at once, and `status` should then show how far the table goes.
  const bool may_lag = request.is_one_of_a_series && !request.budget;
  while (std::optional<Finds> finds = work.next()) {
    Batch batch{.changes = std::move(finds->changes),
                .quiet = std::move(finds->quiet),
                .skipped = finds->skipped,
                .may_stop = finds->then != Finds::Then::go_on};
    batch.rows_read = std::max({std::ssize(batch.changes), std::ssize(finds->edit.put_rows),
                                finds->rows_listed, finds->new_rows ? finds->new_rows->count : 0});
    batch.starts_watching = finds->starts_watching;
    batch.is_first = finds->start.has_value();
    if (finds->start) spec_.start = *finds->start;
    if (request.budget)
      request.budget = std::max<std::int64_t>(0, *request.budget - std::ssize(batch.changes));
    if (finds->then != Finds::Then::may_stop_unsaved) {
      batch.checkpoint = saved_.checkpoint(*progress_, std::move(finds->edit), !batch.changes.empty(),
                                           finds->is_durable, may_lag);
    }
    const bool is_spent = batch.may_stop && request.budget == 0;
    if (batch.checkpoint || batch.may_stop || batch.skipped > 0) co_yield batch;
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
