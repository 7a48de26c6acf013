#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "core/pg/connection.hpp"
#include "core/time.hpp"

namespace rowcall {

// A poll has found its table locked, and is made again after `pause`.
class TableLocked : public Error {
 public:
  TableLocked(const std::string& table, Duration time_locked, Duration time_to_pause);

  Duration locked_for;
  Duration pause;
};

// Knows which tables of one database are locked, and tells each poll how to go about its table. It is told
// the time, and is thread-safe.
// Invariant: one poll at most waits in the server's queue for a table, and two in all. Any other gives up on
// a lock after a moment, or does not try, so locked tables never use up the threads and connections.
class LockedTables {
 public:
  enum class Approach {
    try_briefly,  // With `lock_timeout`.
    wait,         // For as long as a statement may take.
    stay_away,
  };

  // One poll's attempt. A place in the server's queue is given up when this goes.
  class Attempt {
   public:
    Attempt(LockedTables& tables, std::string table, bool may_wait, Stopwatch::time_point time);
    Attempt(const Attempt&) = delete;
    ~Attempt();

    Approach approach() const { return approach_; }
    // This is zero for a poll that waits.
    Duration lock_timeout() const { return lock_timeout_; }
    // As far as anyone has seen.
    Duration locked_for() const { return locked_for_; }

    void found_locked(Stopwatch::time_point time);
    // From here on the attempt is a brief one.
    void found_free();

   private:
    void stop_waiting();

    LockedTables& tables_;
    const std::string table_;
    Approach approach_ = Approach::try_briefly;
    Duration lock_timeout_;
    Duration locked_for_{0};
  };

  // Nobody waits for a table that has been locked for longer than `timeout`.
  explicit LockedTables(Duration timeout) : timeout_(timeout) {}

  // Runs `read` as an attempt on `key`, with the connection's lock time-out set for it. `read` is given a
  // function to call once it has got past the lock. Throws TableLocked, which names `table`.
  void attempt(const std::string& table, const std::string& key, pg::Connection& connection, bool may_wait,
               const std::function<void(const std::function<void()>&)>& read);

  // The longer a lock has lasted, the longer it is likely to last.
  static Duration pause_after(Duration locked_for);

 private:
  struct Lock {
    Stopwatch::time_point since;
    Stopwatch::time_point last_tried;
    bool is_awaited = false;
  };

  const Duration timeout_;
  std::mutex mutex_;
  std::map<std::string, Lock> locks_;
  int waiting_ = 0;
};

}  // namespace rowcall
