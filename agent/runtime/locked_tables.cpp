#include "agent/runtime/locked_tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace rowcall {
namespace {

constexpr int most_waiting_polls = 2;
constexpr Duration usual_lock_timeout{100};
// A migration may lock hundreds of tables at once, and the polls of each take a thread for this long.
constexpr Duration shortest_lock_timeout{2};
// A lock that no poll has tried for this long may be another one by now.
constexpr Duration lock_memory = std::chrono::minutes(2);

}  // namespace

TableLocked::TableLocked(const std::string& table, Duration time_locked, Duration time_to_pause)
    : Error(fmt::format("polling waits, since another transaction has locked {} or something that it needs",
                        table),
            "`pg_locks` shows which transaction that is; nothing is lost meanwhile"),
      locked_for(time_locked),
      pause(time_to_pause) {}

void LockedTables::attempt(const std::string& table, const std::string& key, pg::Connection& connection,
                           bool may_wait, const std::function<void(const std::function<void()>&)>& read) {
  Attempt attempt(*this, key, may_wait, Stopwatch::now());
  const auto locked = [&] {
    return TableLocked(table, attempt.locked_for(), pause_after(attempt.locked_for()));
  };
  if (attempt.approach() == Approach::stay_away) throw locked();
  pg::Connection::LockTimeout lock_timeout(connection, attempt.lock_timeout());
  try {
    read([&] {
      attempt.found_free();
      lock_timeout.set(attempt.lock_timeout());
    });
    attempt.found_free();
  } catch (const pg::Failure& failure) {
    const bool has_waited_in_vain = attempt.approach() == Approach::wait && failure.is(pg::Cause::timeout);
    if (!failure.is(pg::Cause::locked) && !has_waited_in_vain) throw;
    attempt.found_locked(Stopwatch::now());
    throw locked();
  }
}

Duration LockedTables::pause_after(Duration locked_for) {
  return std::clamp(locked_for / 4, Duration(10), Duration(2000));
}

LockedTables::Attempt::Attempt(LockedTables& tables, std::string table, bool may_wait,
                               Stopwatch::time_point time)
    : tables_(tables), table_(std::move(table)), lock_timeout_(usual_lock_timeout) {
  const std::lock_guard guard(tables.mutex_);
  if (tables.locks_.empty()) return;
  // Other tables keep the usual patience while only a few are locked.
  if (tables.locks_.size() > most_waiting_polls) lock_timeout_ = shortest_lock_timeout;
  const auto found = tables.locks_.find(table_);
  if (found == tables.locks_.end()) return;
  Lock& lock = found->second;
  if (!lock.is_awaited && time - lock.last_tried > lock_memory) lock.since = time;
  locked_for_ = std::chrono::duration_cast<Duration>(time - lock.since);

  if (!lock.is_awaited && may_wait && tables.waiting_ < most_waiting_polls && locked_for_ < tables.timeout_) {
    approach_ = Approach::wait;
    lock_timeout_ = Duration(0);
    lock.is_awaited = true;
    ++tables.waiting_;
  } else if (lock.is_awaited || time < lock.last_tried + pause_after(locked_for_) / 2) {
    approach_ = Approach::stay_away;
    return;
  } else {
    lock_timeout_ = shortest_lock_timeout;
  }
  lock.last_tried = time;
}

LockedTables::Attempt::~Attempt() {
  const std::lock_guard guard(tables_.mutex_);
  stop_waiting();
}

void LockedTables::Attempt::stop_waiting() {
  if (std::exchange(approach_, Approach::try_briefly) != Approach::wait) return;
  --tables_.waiting_;
  if (const auto found = tables_.locks_.find(table_); found != tables_.locks_.end())
    found->second.is_awaited = false;
}

void LockedTables::Attempt::found_locked(Stopwatch::time_point time) {
  const std::lock_guard guard(tables_.mutex_);
  std::erase_if(tables_.locks_, [&](const auto& entry) {
    return !entry.second.is_awaited && time - entry.second.last_tried > lock_memory;
  });
  Lock& lock = tables_.locks_.try_emplace(table_, Lock{time}).first->second;
  lock.last_tried = time;
  locked_for_ = std::chrono::duration_cast<Duration>(time - lock.since);
}

void LockedTables::Attempt::found_free() {
  const std::lock_guard guard(tables_.mutex_);
  stop_waiting();
  lock_timeout_ = usual_lock_timeout;
  // A poll that began before the lock was taken says nothing against the one that waits for it.
  const auto found = tables_.locks_.find(table_);
  if (found != tables_.locks_.end() && !found->second.is_awaited) tables_.locks_.erase(found);
}

}  // namespace rowcall
