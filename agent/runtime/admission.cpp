#include "agent/runtime/admission.hpp"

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
constexpr int usual_turns = 4;
constexpr int most_turns = 16;
constexpr Duration stuck_after{500};

// The longer a lock has lasted, the longer it is likely to last.
Duration pause_after(Duration locked_for) {
  return std::clamp(locked_for / 4, Duration(10), Duration(2000));
}

}  // namespace

bool Admission::has_turn_for(const std::string& subject) const {
  int unstuck = 0;
  for (const auto& [other, began] : turns_) {
    const bool is_stuck = since(began) > stuck_after;
    if (is_stuck && !subject.empty() && other == subject) return false;
    unstuck += static_cast<int>(!is_stuck);
  }
  return turns_.size() < most_turns && unstuck < usual_turns;
}

Admission::Turn::Turn(Admission& admission, const std::optional<std::string>& subject)
    : admission_(admission) {
  if (!subject) return;
  std::unique_lock lock(admission.mutex_);
  while (!admission.has_turn_for(*subject)) admission.turn_ended_.wait_for(lock, stuck_after / 2);
  turn_ = admission.turns_.emplace(admission.turns_.end(), *subject, Stopwatch::now());
}

Admission::Turn::~Turn() {
  if (!turn_) return;
  const std::lock_guard lock(admission_.mutex_);
  admission_.turns_.erase(*turn_);
  admission_.turn_ended_.notify_all();
}

void Admission::attempt(const std::string& table, const std::string& key, pg::Connection& connection,
                        bool may_wait, const std::function<void(const std::function<void()>&)>& read) {
  Attempt attempt(*this, key, may_wait, Stopwatch::now());
  const auto locked = [&] {
    return PutOff(
        Error(fmt::format("polling waits, since another transaction has locked {} or something that it needs",
                          table),
              "`pg_locks` shows which transaction that is; nothing is lost meanwhile"),
        pause_after(attempt.locked_for()), attempt.locked_for());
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

Admission::Attempt::Attempt(Admission& admission, std::string table, bool may_wait,
                            Stopwatch::time_point time)
    : admission_(admission), table_(std::move(table)), lock_timeout_(usual_lock_timeout) {
  const std::lock_guard guard(admission.mutex_);
  if (admission.locks_.empty()) return;
  // Other tables keep the usual patience while only a few are locked.
  if (admission.locks_.size() > most_waiting_polls) lock_timeout_ = shortest_lock_timeout;
  const auto found = admission.locks_.find(table_);
  if (found == admission.locks_.end()) return;
  Lock& lock = found->second;
  if (!lock.is_awaited && time - lock.last_tried > lock_memory) lock.since = time;
  locked_for_ = std::chrono::duration_cast<Duration>(time - lock.since);

  if (!lock.is_awaited && may_wait && admission.waiting_ < most_waiting_polls &&
      locked_for_ < admission.timeout_) {
    approach_ = Approach::wait;
    lock_timeout_ = Duration(0);
    lock.is_awaited = true;
    ++admission.waiting_;
  } else if (lock.is_awaited || time < lock.last_tried + pause_after(locked_for_) / 2) {
    approach_ = Approach::stay_away;
    return;
  } else {
    lock_timeout_ = shortest_lock_timeout;
  }
  lock.last_tried = time;
}

Admission::Attempt::~Attempt() {
  const std::lock_guard guard(admission_.mutex_);
  stop_waiting();
}

void Admission::Attempt::stop_waiting() {
  if (std::exchange(approach_, Approach::try_briefly) != Approach::wait) return;
  --admission_.waiting_;
  if (const auto found = admission_.locks_.find(table_); found != admission_.locks_.end())
    found->second.is_awaited = false;
}

void Admission::Attempt::found_locked(Stopwatch::time_point time) {
  const std::lock_guard guard(admission_.mutex_);
  std::erase_if(admission_.locks_, [&](const auto& entry) {
    return !entry.second.is_awaited && time - entry.second.last_tried > lock_memory;
  });
  Lock& lock = admission_.locks_.try_emplace(table_, Lock{time}).first->second;
  lock.last_tried = time;
  locked_for_ = std::chrono::duration_cast<Duration>(time - lock.since);
}

void Admission::Attempt::found_free() {
  const std::lock_guard guard(admission_.mutex_);
  stop_waiting();
  lock_timeout_ = usual_lock_timeout;
  // A poll that began before the lock was taken says nothing against the one that waits for it.
  const auto found = admission_.locks_.find(table_);
  if (found != admission_.locks_.end() && !found->second.is_awaited) admission_.locks_.erase(found);
}

}  // namespace rowcall
