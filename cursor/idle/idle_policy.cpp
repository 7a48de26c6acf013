#include "cursor/idle/idle_policy.hpp"

#include <utility>

namespace rowcall {
namespace {

using namespace std::chrono_literals;

// A top check sees no change in the catalog, and does not keep the witnesses fresh. So a whole poll is made
// after this time, or after this many checks if the database has come to rest.
constexpr Duration longest_time_of_top_checks = 1min;
constexpr int top_checks_before_rest = 10;
constexpr Duration statistics_delay = 15s;

}  // namespace

Duration staggered(const TableSpec& spec, Duration lifetime) {
  if (!spec.is_match) return lifetime;
  const auto percent = static_cast<int>(std::hash<std::string>()(spec.name.text()) % 50);
  return lifetime - lifetime * percent / 100;
}

void IdlePolicy::note_idle(Idle idle, Stopwatch::time_point time) {
  if (rest_.first != idle.snapshot) rest_ = {idle.snapshot, time};
  if (idle.trusts_statistics && time - rest_.second < statistics_delay) return;
  idle_ = std::move(idle);
  top_checks_passed_ = 0;
  checked_after_.reset();
}

IdlePolicy::Verdict IdlePolicy::judge(const Due& due) const {
  const ActivityReading& activity = *due.activity;
  const ServerState& server = activity.server;
  if (!idle_ || due.has_late_commit) return Verdict::poll;
  if (server.life != idle_->server.life || server.standby || server.xmax < idle_->server.xmax)
    return Verdict::poll;
  const bool is_current = activity.sent >= due.time;
  // A `where` may depend on the time, and then so does a sweep.
  const bool same_rows = is_current && spec_.where.empty() && swept_snapshot_ == activity.snapshot;
  if (due.is_copy_sweep_due && !same_rows) return Verdict::poll;
  // Another transaction counts even before it commits, since it may lock the table, which `status` should
  // show.
  const auto shows = [&](const std::string& snapshot, const std::string& others) {
    return is_current && activity.snapshot == snapshot && activity.others == others;
  };
  if (shows(idle_->snapshot, idle_->other_transactions)) return Verdict::skip;
  if (!trusts_top_check(due)) return Verdict::poll;
  return checked_after_ && shows(checked_after_->snapshot, checked_after_->others) ? Verdict::skip
                                                                                   : Verdict::check_top;
}

// `safe` has reached `top`, so a new row is among those that the check lists, unless its writer has a lower
// floor. Transactions that begin meanwhile need no floor yet: they get the same one at the next whole poll.
bool IdlePolicy::trusts_top_check(const Due& due) const {
  const bool has_come_to_rest = !spec_.is_match && due.activity->snapshot == last_snapshot_ &&
                                top_checks_passed_ >= top_checks_before_rest;
  if (!idle_->maximum || has_come_to_rest ||
      std::chrono::abs(due.now - idle_->since) > staggered(spec_, longest_time_of_top_checks))
    return false;
  return !top_ || top_->first != maximum() || top_->second.is_complete;
}

IdlePolicy::Verdict IdlePolicy::judge_top(const Due& due, const std::optional<TopDigest>& digest) {
  if (!digest) return Verdict::poll;
  // The first check has nothing to be compared with, so a poll must follow it.
  if (!top_ || top_->first != maximum() || top_->second.hash != digest->hash) {
    top_ = {maximum(), *digest};
    return Verdict::poll;
  }
  ++top_checks_passed_;
  last_snapshot_ = due.activity->snapshot;
  // A pattern's tables are too many to get a whole poll each time that the database comes to rest.
  if (spec_.is_match && digest->asked >= due.activity->sent) checked_after_ = due.activity;
  return Verdict::skip;
}

}  // namespace rowcall
