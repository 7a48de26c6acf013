#include "cursor/poller.hpp"

#include <fmt/core.h>

#include "cursor/compare/safety_sweep.hpp"
#include "cursor/compare/sweeper.hpp"
#include "cursor/rewind/server_check.hpp"
#include "cursor/table_start.hpp"
#include "cursor/watermark/cursor_scan.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

// The server's time zone is not covered by the catalog version.
constexpr auto description_lifetime = 10min;

void rank_known_values(PollContext& poll, const Observation& seen) {
  const CursorProgress& cursor = *poll.progress.cursor;
  std::vector<CursorValue> values = cursor.watermarks.values();
  values.insert(values.end(), {seen.maximum.value, seen.maximum.clock_floor, cursor.frontier.first_value(),
                               cursor.evidence.last_maximum, cursor.evidence.last_lowest});
  poll.order = rank_values(poll.connection, *poll.shape.cursor, values);
}

Generator<Batch> end_poll(PollContext& poll, ServerReader& reader) {
  if (poll.has_saved_rows || witnesses_need_reading(poll)) note_reading(poll, reader);
  return poll.commit();
}

// This is all that a poll does for a table that has neither a cursor nor a copy.
Generator<Batch> compare_keys(PollContext& poll) {
  SweepProgress& progress = poll.progress.sweep;
  const std::vector<std::string> types = types_of(poll.shape.key);
  if (!progress.key_types.empty() && progress.key_types != types) throw changed_key(poll.spec);
  progress.key_types = types;
  // A poll that was cut short has left its first keys unchecked since.
  const bool goes_on = progress.resume && !progress.listing_keys;
  SafetySweep safety_sweep(poll);
  co_yield safety_sweep.finish();
  if (goes_on) co_yield safety_sweep.finish();
}

}  // namespace

Generator<Batch> Poller::run(Request request, Task task, std::optional<Start> restart) {
  // All reads of a poll must come from the server that it has checked.
  const pg::Connection::Pin pin(request.connection);
  const bool in_step = result_.caught_up;
  if (!in_step || restart) idle_.reset();
  if (task == Task::poll && can_skip(request)) co_return;
  take_turn(request);
  result_ = {};
  if (task == Task::poll) idle_.reset();
  for (bool retried = false; !result_.caught_up; retried = true) {
    try {
      if (!in_step || retried || restart) load(restart.has_value());
      Generator<Batch> batches =
          task == Task::sweep_step ? one_sweep_step(request) : full_poll(request, restart);
      // A poll that gave way before it had got anywhere might never do so.
      for (bool has_advanced = false;;) {
        std::optional<Batch> batch = batches.next();
        if (!batch) break;
        has_advanced |= batch->checkpoint && !batch->checkpoint->edit.is_empty();
        const bool may_give_way = batch->may_stop && has_advanced && request.ticket != nullptr;
        const bool budget_is_spent = batch->may_stop && request.budget.rows == 0;
        co_yield *batch;
        if (budget_is_spent) co_return;
        if (may_give_way) request.ticket->give_way(Stopwatch::now());
      }
    } catch (const TurnAwaited&) {
      throw;
    } catch (const pg::Failure& failure) {
      // A lock that was not granted says nothing against the description.
      if (failure.sqlstate() == "55P03") throw;
      shape_.reset();
      if (failure.sqlstate() == "53200" && failure.hint().find("max_locks") != std::string::npos) {
        throw pg::Failure(failure.kind(), failure.what(), failure.sqlstate(),
                          "the server has no room for more locks; raise its max_locks_per_transaction");
      }
      if (failure.sqlstate() == "42501" && failure.hint().empty()) {
        throw pg::Failure(failure.kind(), failure.what(), failure.sqlstate(),
                          "`rowcall check` prints the GRANT that this role needs");
      }
      // Since the table was described, it may have been dropped, lost a column, or come to refuse xmin.
      const std::string& code = failure.sqlstate();
      if (retried || (code != "42703" && code != "42P01" && code != "42P10")) throw;
    } catch (...) {
      shape_.reset();
      throw;
    }
  }
}

std::shared_ptr<const ActivityReading> Poller::read_activity(const Request& request) {
  auto activity = request.probe.read_since(request.due - request.activity_age, request.connection);
  server_started_ = activity->server.life.started;
  return activity;
}

void Poller::take_turn(const Request& request) {
  if (request.ticket != nullptr && shape_)
    request.ticket->take_turn(server_started_, shape_->lock_cost, Stopwatch::now());
}

void Poller::report_activity(const Request& request, const ActivityReading& activity) {
  result_.oldest_transaction = oldest_of(activity);
  result_.poll_again_at.reset();
  if (activity.sent < request.due && progress_->cursor &&
      progress_->cursor->watermarks.has_floor_below_safe())
    result_.poll_again_at = activity.sent + request.activity_age;
}

// Gives each of a pattern's tables its own time, from half of the lifetime up. Otherwise the work that is due
// after it would fall into one poll for all of them, and delay every row.
Duration Poller::staggered(Duration lifetime) const {
  if (!spec_.is_match) return lifetime;
  const auto percent = static_cast<int>(std::hash<std::string>()(spec_.name.text()) % 50);
  return lifetime - lifetime * percent / 100;
}

// A restart does not read the progress, since it is the cure for a damaged one.
void Poller::load(bool restart) {
  CursorStore::Saved saved = restart ? CursorStore::Saved{store_.revision()} : store_.load();
  progress_ = std::move(saved.progress);
  last_checkpoint_ = {saved.revision, progress_};
}

Observation Poller::observe(const Request& request, std::optional<Time> activity_clock) {
  const auto read = [&](const CursorValue& likely_least) {
    take_turn(request);
    Observation seen = observe_table(request.connection, spec_, *shape_, request.probe.server_reader(),
                                     {activity_clock, likely_least});
    last_maximum_ = seen.maximum.value;
    return seen;
  };
  if (shape_ && since(described_) < staggered(description_lifetime)) {
    Observation seen =
        read(shape_->lock_cost.tables > 1 && shape_->is_table() ? last_maximum_ : std::nullopt);
    if (seen.catalog_version == shape_->catalog_version && seen.partitions < shape_->lock_cost.tables)
      return seen;
  }
  try {
    shape_ = describe_table(request.connection, spec_);
  } catch (const MissingTable& failure) {
    // A table that has been polled was not misspelt.
    if (!progress_ || spec_.is_match) throw;
    throw MissingTable(failure.what(), "it was dropped or renamed; put it back, or take it out of the job");
  }
  described_ = Stopwatch::now();
  last_maximum_.reset();
  return read(std::nullopt);
}

PollContext Poller::context_for(const Request& request, const Observation& seen) {
  // A standby's snapshot does not list the transactions that are open, so a commit may leave it the same.
  const bool shows_all =
      shape_->is_stored() && (!seen.server.standby || seen.server.xmin == seen.server.xmax);
  last_snapshot_ = shows_all ? seen.snapshot : "";
  return {request.connection,
          spec_,
          *shape_,
          store_,
          *progress_,
          last_checkpoint_,
          page_size_,
          request.budget,
          request.with_xmin && shape_->has_xmin,
          last_snapshot_,
          seen.server};
}

Generator<Batch> Poller::full_poll(const Request& request, const std::optional<Start>& restart) {
  auto activity = read_activity(request);
  const Observation seen = observe(request, activity->clock);
  if (is_made_anew(seen)) {
    progress_.reset();
    spec_.start = {Start::Kind::beginning};
  }
  const bool is_new = !progress_;
  if (is_new) progress_.emplace();
  std::optional<CursorProgress>& cursor = progress_->cursor;
  std::optional<CopyProgress>& copy = progress_->copy;
  TableIdentity identity = identity_of(request.connection.database(), *shape_, seen);
  if (!is_new) require_same_table(spec_, *progress_, identity);
  progress_->identity = std::move(identity);
  if (is_new) set_start(*progress_, restart.value_or(spec_.start), request.connection, spec_, *shape_, seen);
  PollContext poll = context_for(request, seen);
  needs_poll_ = false;
  const bool has_history = progress_->server.is_of(seen.server);
  // Without a cursor, only the witnesses can show whether a new table or sequence gives out old keys.
  std::string earlier;
  if (progress_->sweep.has_key_spans)
    earlier = std::exchange(progress_->sweep.incarnation, without_timeline(seen.incarnation));
  co_yield check_server(poll, request.probe.server_reader(),
                        !earlier.empty() && earlier != progress_->sweep.incarnation);
  if (!poll.edit.is_empty()) co_yield poll.commit();
  // The last poll may have been cut short, and so may every later one.
  if (witnesses_need_reading(poll)) note_reading(poll, request.probe.server_reader());

  // A standby goes by transaction ids, which must be read after the maximum. That reading lists no locks.
  if (seen.server.standby || activity->server.life != seen.server.life ||
      (cursor && cursor->watermarks.is_ahead_of(*activity))) {
    activity = request.probe.read_since(Stopwatch::now(), request.connection);
  }
  // Another job may have shared its reading of another of the hosts.
  if (activity->server.life.started != seen.server.life.started)
    activity = ActivityProbe().read_since({}, request.connection);
  if (cursor) {
    rank_known_values(poll, seen);
    // Where rows are known to come below the cursor, a maximum that rises there is no sign of anything.
    if (progress_->sweep.rows_below_cursor > 0 && spec_.sweep_rows) cursor->evidence.last_lowest.reset();
    const bool set_back =
        was_set_back(request.connection, spec_, *shape_, seen, poll.order, has_history, *cursor);
    const bool has_lost_rows = copy && poll.server_went_back;
    if (set_back || has_lost_rows) co_yield handle_set_back(poll, seen);
    cursor->future_rows = seen.future_rows;
    cursor->null_rows = seen.null_rows;
    cursor->watermarks.advance(seen.maximum, *activity, spec_.lookback, poll.order);
  }
  report_activity(request, *activity);
  if (is_new) {
    poll.edit.forget_spans = poll.edit.forget_copy = poll.must_last = poll.batch.is_first = true;
    progress_->sweep.snapshot = poll.snapshot;
    if (progress_->sweep.has_key_spans) poll.edit.put_spans.emplace_back();
    co_yield poll.commit();
  }

  if (restart) {
    std::optional<CursorScan> scan;
    if (cursor) co_yield scan.emplace(poll).prepare();
    if (progress_->sweep.listing_keys) co_yield compare_keys(poll);
    if (copy && restart->kind == Start::Kind::now) {
      copy->fires_above.reset();
      co_yield sweep(poll);
    }
    poll.must_last = true;
  } else {
    const bool sweep_due = is_sweep_due(request);
    const bool resumed = copy && copy->resume;
    co_yield read_changes(poll, sweep_due);
    const bool sweeps_again = resumed && copy && request.sweep_every == Duration(0);
    // This poll is to find every change, also in the buckets that an earlier one went through.
    if (sweeps_again) co_yield sweep(poll);
    if (spec_.keeps_copy && !copy) co_yield start_copy(poll);
    if (!request.defers_sweep && wants_sweep(request.sweep_every)) {
      SafetySweep safety_sweep(poll);
      co_yield safety_sweep.finish();
    }
    if (sweep_due && (!resumed || sweeps_again)) swept_snapshot_ = seen.snapshot;
  }
  co_yield end_poll(poll, request.probe.server_reader());
  if (!restart && shape_->is_stored() && !activity->standby && is_settled()) note_idle(seen, *activity);
  result_.caught_up = true;
}

// Anything out of the ordinary is left to the next poll.
Generator<Batch> Poller::one_sweep_step(const Request& request) {
  const std::string described_version = shape_ ? shape_->catalog_version : "";
  const Observation seen = observe(request, std::nullopt);
  const ServerHistory* history = progress_ ? &progress_->server : nullptr;
  if (seen.catalog_version == described_version && wants_sweep(request.sweep_every) &&
      history->is_of(seen.server) && history->last_started == seen.server.life.started &&
      history->compare(seen.server, false).kind == ServerHistory::Finding::Kind::unchanged) {
    PollContext poll = context_for(request, seen);
    rank_known_values(poll, seen);
    SafetySweep safety_sweep(poll);
    co_yield safety_sweep.step();
    co_yield end_poll(poll, request.probe.server_reader());
  } else {
    idle_.reset();
    needs_poll_ = true;
  }
  result_.caught_up = true;
}

bool Poller::wants_sweep(Duration sweep_every) const {
  if (needs_poll_ || !shape_ || !progress_ || !progress_->cursor || progress_->copy || !spec_.sweep_rows)
    return false;
  const SweepProgress& sweep = progress_->sweep;
  const Duration age = now() - sweep.swept;
  const bool may_have_changed = last_snapshot_.empty() || last_snapshot_ != sweep.snapshot;
  return !sweep.baseline_from &&
         (sweep.resume || (may_have_changed && (age >= sweep_every || age < Duration(0))));
}

// Tells whether a pattern's table was dropped, and another has its name. That is not so if a view is defined
// again, or a dump is loaded into another database: those are judged by their rows, as a named table is.
bool Poller::is_made_anew(const Observation& seen) const {
  if (!spec_.is_match || !progress_ || !shape_->is_table()) return false;
  const TableIdentity& saved = progress_->identity;
  return saved.table_oid != shape_->oid && saved.database_oid == shape_->database_oid &&
         saved.system == seen.server.system;
}

// A job with a copy starts its cursor afresh and has a sweep make up for it. Any other job stops.
Generator<Batch> Poller::handle_set_back(PollContext& poll, const Observation& seen) {
  if (!progress_->copy) {
    // The job may be pointed at its own server again, so it keeps that one's history.
    progress_->server = last_checkpoint_.progress->server;
    co_yield poll.commit();
    throw stopped(fmt::format("the cursor \"{}\" of {} was set back below {}, so new rows would be missed",
                              shape_->cursor->name.name(), spec_.name.text(),
                              progress_->cursor->watermarks.top.value_or("")));
  }
  progress_->cursor = CursorScan::starting_at(seen.maximum.value, !shape_->cursor_is_unique);
  progress_->copy->swept = {};
  if (!progress_->copy->building) progress_->copy->resume.reset();
  poll.edit.forget_spans = true;
  co_yield poll.commit();
}

// The job has just come to want updates.
Generator<Batch> Poller::start_copy(PollContext& poll) {
  CopyProgress& copy = progress_->copy.emplace();
  // It keeps its floors, since some inserts may be still to commit.
  if (const std::optional<CursorProgress>& cursor = progress_->cursor)
    copy.unsettled_after = Position::at(cursor->oldest.first_value(), cursor->oldest.before);
  poll.must_last = true;
  return read_changes(poll, true);
}

Generator<Batch> Poller::read_changes(PollContext& poll, bool sweep_due) {
  std::optional<CopyProgress>& copy = progress_->copy;
  SweepProgress& keys = progress_->sweep;
  if (!progress_->cursor && (keys.has_key_spans || !spec_.keeps_copy)) {
    // Between a copy and a list of keys, the new one is filled in silence, and then the old one has its last
    // say.
    if (!std::exchange(keys.has_key_spans, true)) {
      keys.listing_keys = true;
      poll.edit.put_spans.emplace_back();
      co_yield poll.commit();
    }
    if (copy && spec_.keeps_copy && copy->building) co_yield sweep(poll);
    co_yield compare_keys(poll);
    if (!copy) co_return;
    if (spec_.keeps_copy) {
      keys = {};
      poll.edit.forget_spans = true;
    } else {
      co_yield sweep(poll);
    }
  }
  if (copy && !spec_.keeps_copy) {
    // The cursor takes over the inserts that an unfinished first sweep had yet to fire.
    if (copy->unsettled_after) CursorScan::rewind(poll, *copy->unsettled_after);
    if (progress_->cursor && copy->building && copy->fires_above) {
      progress_->cursor->base = *copy->fires_above;
      progress_->cursor->base_is_history = progress_->cursor->listing_history = false;
      CursorScan::rewind(poll, Position::at(*copy->fires_above));
    }
    copy.reset();
    poll.edit.forget_copy = true;
    co_yield poll.commit();
  }
  std::optional<CursorScan> scan;
  if (progress_->cursor) co_yield scan.emplace(poll).prepare();
  const bool sweep_first = copy && is_copy_out_of_step(poll);
  if (sweep_first) co_yield sweep(poll);
  if (scan) co_yield scan->catch_up();
  if (copy && sweep_due && !sweep_first) co_yield sweep(poll);
}

bool Poller::is_sweep_due(const Request& request) const {
  if (!progress_->copy) return false;
  const Duration age = now() - progress_->copy->swept;
  return progress_->copy->resume || age >= request.sweep_every || age < Duration(0);
}

bool Poller::is_settled() const {
  if (!progress_->cursor) return true;
  const CursorProgress& cursor = *progress_->cursor;
  return cursor.future_rows == 0 && cursor.watermarks.safe == cursor.watermarks.top;
}

std::optional<OpenTransaction> Poller::oldest_of(const Activity& activity) const {
  std::optional<OpenTransaction> oldest;
  for (OpenTransaction transaction : activity.open) {
    if (transaction.own) continue;
    if (progress_->cursor) {
      // Its floor remembers it from before this process began.
      for (const Watermarks::Floor& floor : progress_->cursor->watermarks.floors) {
        if (transaction.continues(floor.transaction)) transaction.since = floor.transaction.since;
      }
    }
    if (!oldest || transaction.since < oldest->since) oldest = transaction;
  }
  return oldest;
}

}  // namespace rowcall
