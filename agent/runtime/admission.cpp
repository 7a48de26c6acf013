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
constexpr Duration long_turn{2000};
constexpr Duration turn_check{1000};

PutOff awaited_turn(Duration pause) {
  return {Error("the poll waits for its turn"), pause};
}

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

const Admission::Ticket* Admission::Ticket::first_waiting(const std::string& server) {
  const auto first = std::ranges::find_if(
      queue_, [&](const Ticket* each) { return each->server_ == server && !each->turn_began_; });
  return first != queue_.end() ? *first : nullptr;
}

void Admission::Ticket::wake_first_waiting(const std::string& server, std::unique_lock<std::mutex>& lock) {
  const Ticket* const first = first_waiting(server);
  // A copy, since that ticket may go once the lock is free.
  const std::function<void()> wake = first != nullptr ? first->wake_ : nullptr;
  lock.unlock();
  if (wake) wake();
}

void Admission::Ticket::take_turn(const std::string& server, const LockCost& cost,
                                  Stopwatch::time_point time) {
  if (!cost.is_high()) return;
  std::unique_lock lock(queue_mutex_);
  if (turn_began_ && server_ == server && locks_ >= cost.locks) return;
  if (locks_ == 0) queue_.push_back(this);
  server_ = server;
  // A job's turn is for the largest of its tables, or it might never get past the others.
  locks_ = std::max(locks_, cost.locks);
  exceeds_allowance_ |= cost.locks > cost.allowance();
  turn_began_.reset();

  std::int64_t held = 0;
  for (const Ticket* each : queue_) held += each->server_ == server && each->turn_began_ ? each->locks_ : 0;
  const bool is_first = first_waiting(server) == this;
  std::erase_if(resting_until_, [&](const auto& rest) { return rest.second <= time; });
  const auto rest = resting_until_.find(server);
  const bool is_resting = rest != resting_until_.end();
  was_refused_ = !is_first || is_resting || (held > 0 && held + locks_ > cost.allowance());
  if (was_refused_)
    throw awaited_turn(is_first && is_resting ? std::chrono::ceil<Duration>(rest->second - time)
                                              : turn_check);
  turn_began_ = time;
  // There may be room for the next one too.
  if (!exceeds_allowance_) wake_first_waiting(server, lock);
}

void Admission::Ticket::give_way(Stopwatch::time_point time) {
  if (!turn_began_ || time - *turn_began_ < long_turn) return;
  std::unique_lock lock(queue_mutex_);
  if (first_waiting(server_) == nullptr) return;
  turn_began_.reset();
  queue_.splice(queue_.end(), queue_, std::ranges::find(queue_, this));
  was_refused_ = true;
  wake_first_waiting(server_, lock);
  throw awaited_turn(turn_check);
}

void Admission::Ticket::end_run(Stopwatch::time_point time) {
  if (!std::exchange(was_refused_, false)) leave(time);
}

void Admission::Ticket::leave(Stopwatch::time_point time) {
  if (locks_ == 0) return;
  std::unique_lock lock(queue_mutex_);
  queue_.remove(this);
  if (rests_ && exceeds_allowance_ && turn_began_)
    resting_until_[server_] = time + std::min<Stopwatch::duration>(time - *turn_began_, long_turn);
  locks_ = 0;
  exceeds_allowance_ = false;
  turn_began_.reset();
  wake_first_waiting(server_, lock);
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
