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
// Among many tables the whole polls are spread evenly, and far enough apart to cost less than the checks.
constexpr std::size_t most_tables_without_spreading = 32;
constexpr Duration time_between_whole_polls = 150ms;
constexpr Duration longest_time_among_many = 5min;

bool is_one_of_many(const ActivityReading& activity) {
  return activity.idle_tables > most_tables_without_spreading;
}

}  // namespace

Duration staggered(const TableSpec& spec, Duration lifetime) {
  if (!spec.is_match) return lifetime;
  const auto percent = static_cast<int>(std::hash<std::string>()(spec.name.text()) % 50);
  return lifetime - lifetime * percent / 100;
}

void IdlePolicy::note_idle(Idle idle, Stopwatch::time_point time) {
  if (rest_.first != idle.snapshot) rest_ = {idle.snapshot, time};
  if (idle.trusts_statistics && time - rest_.second < statistics_delay) return;
  if (idle.maximum && idle.top) top_ = {*idle.maximum, *idle.top};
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
  if (!idle_->maximum || is_whole_poll_due(due)) return false;
  return !top_ || top_->first != maximum() || top_->second.is_complete;
}

bool IdlePolicy::is_whole_poll_due(const Due& due) const {
  if (!is_one_of_many(*due.activity)) {
    const bool has_come_to_rest = !spec_.is_match && due.activity->snapshot == last_snapshot_ &&
                                  top_checks_passed_ >= top_checks_before_rest;
    return has_come_to_rest ||
           std::chrono::abs(due.now - idle_->since) > staggered(spec_, longest_time_of_top_checks);
  }
  // The time counts from the first check, or the first commit after a quiet hour would have all tables polled
  // at once. Each table has its own moment in every period.
  if (top_checks_passed_ == 0) return false;
  const std::int64_t minutes = std::clamp<Duration>(time_between_whole_polls * due.activity->idle_tables,
                                                    longest_time_of_top_checks, longest_time_among_many) /
                               1min;
  const Duration period = std::chrono::minutes(minutes);
  const Duration offset(name_hash_ % static_cast<std::size_t>(period.count()));
  const auto period_of = [&](Time time) { return (time.time_since_epoch() + offset) / period; };
  return period_of(due.now) != period_of(first_top_check_);
}

IdlePolicy::Verdict IdlePolicy::judge_top(const Due& due, const std::optional<TopDigest>& digest) {
  if (!digest) return Verdict::poll;
  // A check that has nothing to be compared with must be followed by a poll.
  if (!top_ || top_->first != maximum() || top_->second.hash != digest->hash) {
    top_ = {maximum(), *digest};
    return Verdict::poll;
  }
  if (top_checks_passed_++ == 0) first_top_check_ = due.now;
  last_snapshot_ = due.activity->snapshot;
  // Many tables cannot each get a whole poll each time that the database comes to rest.
  if ((spec_.is_match || is_one_of_many(*due.activity)) && digest->asked >= due.activity->sent)
    checked_after_ = due.activity;
  return Verdict::skip;
}

}  // namespace rowcall
