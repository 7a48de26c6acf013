#include "cursor/poller.hpp"

// The part of Poller that decides whether a poll can be left out, since the table has nothing new.
namespace rowcall {
namespace {

using namespace std::chrono_literals;

// A top check sees no change in the catalog, and does not keep the witnesses fresh. So a whole poll is made
// after this time, or after this many checks if the database has come to rest.
constexpr Duration longest_time_of_top_checks = 1min;
constexpr int top_checks_before_rest = 10;

}  // namespace

bool Poller::can_skip(const Request& request) try {
  if (!idle_) return false;
  const auto activity = read_activity(request);
  const ServerState& server = activity->server;
  if (server.life != idle_->server.life || server.standby || server.xmax < idle_->server.xmax) return false;
  const bool is_current = activity->sent >= request.due;
  // A `where` may depend on the time, and then so does a sweep.
  const bool same_rows = is_current && spec_.where.empty() && swept_snapshot_ == activity->snapshot;
  if (!same_rows && is_sweep_due(request)) return false;
  // Another transaction may lock the table, which `status` should show.
  const bool is_at_rest =
      is_current && idle_->is_at_rest_in(*activity) &&
      !(progress_->cursor && progress_->cursor->watermarks.has_ended_below_safe(*activity));
  if (!is_at_rest && !is_top_unchanged(request, activity)) return false;
  if (!request.defers_sweep && wants_sweep(request.sweep_every)) return false;
  report_activity(request, *activity);
  return true;
} catch (const pg::Failure& failure) {
  if (failure.sqlstate() == "55P03") throw;
  idle_.reset();
  // The whole poll finds out what has become of the table.
  if (failure.kind() != pg::Failure::Kind::refused) throw;
  return false;
}

// `safe` has reached `top`, so a new row is among those that the check lists, unless its writer has a lower
// floor. Transactions that begin meanwhile need no floor yet: they get the same one at the next whole poll.
bool Poller::trusts_top_check(const ActivityReading& activity) const {
  if (!idle_->top_check || progress_->cursor->watermarks.has_ended_below_safe(activity)) return false;
  const bool has_come_to_rest = !spec_.is_match && activity.snapshot == last_snapshot_ &&
                                idle_->top_checks_passed >= top_checks_before_rest;
  if (has_come_to_rest || std::chrono::abs(now() - idle_->since) > staggered(longest_time_of_top_checks))
    return false;
  return top_digest_.first != idle_->top_check->key || top_digest_.second.is_complete;
}

// A table with partitions is left out, since its locks may need a turn.
const TopCheck* Poller::likely_top_check(const ActivityReading& activity) const {
  if (!result_.caught_up || !idle_ || !shape_ || shape_->lock_cost.tables > 1) return nullptr;
  if (idle_->is_at_rest_in(activity) || idle_->was_checked_in(activity)) return nullptr;
  return trusts_top_check(activity) ? &*idle_->top_check : nullptr;
}

bool Poller::is_top_unchanged(const Request& request,
                              const std::shared_ptr<const ActivityReading>& activity) {
  if (!trusts_top_check(*activity)) return false;
  if (activity->sent >= request.due && idle_->was_checked_in(*activity)) return true;
  const TopCheck& check = *idle_->top_check;
  const bool is_known = top_digest_.first == check.key;

  std::optional<TopDigests::Digest> digest = request.probe.top_digests().find(check, request.due);
  if (!digest) {
    take_turn(request);
    digest = request.probe.top_digests().read(check, request.connection);
  }
  if (!is_known || top_digest_.second != *digest) {
    top_digest_ = {check.key, *digest};
    idle_.reset();
    return false;
  }
  ++idle_->top_checks_passed;
  last_snapshot_ = activity->snapshot;
  // A pattern's tables are too many to get a whole poll each time that the database comes to rest.
  if (spec_.is_match && request.probe.top_digests().find(check, activity->sent))
    idle_->checked_after = activity;
  return true;
}

void Poller::note_idle(const Observation& seen, const ActivityReading& activity) {
  if (std::exchange(rest_.first, seen.snapshot) != seen.snapshot) rest_.second = Stopwatch::now();
  // Closed ties go by the server's count of writes, which may show a commit only this much later.
  constexpr auto statistics_delay = 15s;
  if (progress_->cursor && progress_->cursor->writes_at_last_reread && since(rest_.second) < statistics_delay)
    return;
  idle_ = {seen.server, seen.snapshot, activity.others, now()};
  // Without the place in the log, a crash of the server may not show in its life.
  if (progress_->cursor && shape_->has_xmin && seen.server.wal)
    idle_->top_check.emplace(spec_, *shape_, seen.maximum.value);
}

}  // namespace rowcall
