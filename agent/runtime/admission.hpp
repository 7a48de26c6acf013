#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "cursor/source.hpp"

namespace rowcall {

// Decides which reads of one database may go on now, so that locked tables and slow statements hold up only
// their own, and tables with many partitions do not fill the server's table of locks. It is thread-safe.
// Invariant: one poll at most waits in the server's queue for a table, and two in all. Any other gives up on
// a lock after a moment, or does not try, so locked tables never use up the threads and connections.
class Admission {
  using Turns = std::list<std::pair<std::string, Stopwatch::time_point>>;  // Each subject, and since when.

 public:
  // Waits until only a few others have a turn. One that is stuck, as on a locked table, holds up only those
  // with its subject, unless that is empty. Without a subject, this does nothing.
  class Turn {
   public:
    Turn(Admission& admission, const std::optional<std::string>& subject);
    Turn(const Turn&) = delete;
    ~Turn();

   private:
    Admission& admission_;
    std::optional<Turns::iterator> turn_;
  };

  // Lets one job's polls of tables with many locks take turns with others, in the order of asking. Several
  // configured databases may be on one server, so the whole process has one queue. A ticket never blocks, is
  // told the time, and serves one thread at a time.
  // Invariant: on each server, the tickets that have a turn fit into the allowance together, or there is one.
  class Ticket {
   public:
    // After a turn that exceeds the allowance, a ticket with `rests` keeps the server free for as long again.
    // `wake` is called when its owner should ask again.
    Ticket(bool rests, std::function<void()> wake) : rests_(rests), wake_(std::move(wake)) {}
    Ticket(const Ticket&) = delete;
    ~Ticket() { leave({}); }

    // Throws PutOff, and keeps a place in the queue.
    void take_turn(const std::string& server, const LockCost& cost, Stopwatch::time_point time);
    // Goes to the end of the queue and throws PutOff, if the turn has been long and others are waiting.
    void give_way(Stopwatch::time_point time);
    // Ends the turn. A place in the queue is kept only if a turn was refused since the last call.
    void end_run(Stopwatch::time_point time);

   private:
    void leave(Stopwatch::time_point time);
    static const Ticket* first_waiting(const std::string& server);
    // Lets go of the lock.
    static void wake_first_waiting(const std::string& server, std::unique_lock<std::mutex>& lock);

    static inline std::mutex queue_mutex_;
    static inline std::list<Ticket*> queue_;
    static inline std::map<std::string, Stopwatch::time_point> resting_until_;  // By server.

    const bool rests_;
    const std::function<void()> wake_;
    bool was_refused_ = false;
    // Others read these while it is in the queue.
    std::string server_;
    std::int64_t locks_ = 0;  // Zero outside the queue.
    bool exceeds_allowance_ = false;
    std::optional<Stopwatch::time_point> turn_began_;
  };

  enum class Approach {
    try_briefly,  // With `lock_timeout`.
    wait,         // For as long as a statement may take.
    stay_away,
  };

  // One poll's attempt. A place in the server's queue is given up when this goes.
  class Attempt {
   public:
    Attempt(Admission& admission, std::string table, bool may_wait, Stopwatch::time_point time);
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

    Admission& admission_;
    const std::string table_;
    Approach approach_ = Approach::try_briefly;
    Duration lock_timeout_;
    Duration locked_for_{0};
  };

  // Nobody waits for a table that has been locked for longer than `timeout`.
  explicit Admission(Duration timeout) : timeout_(timeout) {}

  // Runs `read` as an attempt on `key`, with the connection's lock time-out set for it. `read` is given a
  // function to call once it has got past the lock. Throws PutOff, which names `table`.
  void attempt(const std::string& table, const std::string& key, pg::Connection& connection, bool may_wait,
               const std::function<void(const std::function<void()>&)>& read);

 private:
  struct Lock {
    Stopwatch::time_point since;
    Stopwatch::time_point last_tried;
    bool is_awaited = false;
  };

  bool has_turn_for(const std::string& subject) const;

  const Duration timeout_;
  std::mutex mutex_;
  std::map<std::string, Lock> locks_;
  int waiting_ = 0;
  Turns turns_;
  std::condition_variable turn_ended_;
};

}  // namespace rowcall
