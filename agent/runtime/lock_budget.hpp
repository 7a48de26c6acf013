#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "cursor/source.hpp"

namespace rowcall {

// Lets the polls of tables with many locks take turns, in the order of asking. A ticket's owner is woken when
// it should ask again. This is the part of admission that all databases of a server share. It never blocks,
// is told the time, and is thread-safe. Invariant: on each server, the tickets that have a turn fit into the
// allowance together, or there is one.
class LockBudget {
  struct Entry {
    std::string server;
    std::int64_t locks = 0;
    bool exceeds_allowance = false;
    std::optional<Stopwatch::time_point> turn_began;
    std::function<void()> wake;
  };

 public:
  // One job's place in the queue, or its turn. It serves one thread at a time.
  class Ticket {
   public:
    // After a turn that exceeds the allowance, a ticket with `rests` keeps the server free for as long again.
    Ticket(LockBudget& budget, bool rests, std::function<void()> wake)
        : budget_(budget), rests_(rests), wake_(std::move(wake)) {}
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

    LockBudget& budget_;
    const bool rests_;
    const std::function<void()> wake_;
    std::optional<std::list<Entry>::iterator> entry_;
    bool was_refused_ = false;
  };

  // Several configured databases may be on one server, so the whole process has one budget.
  static LockBudget& of_process();

 private:
  std::function<void()> first_waiting(const std::string& server) const;

  std::mutex mutex_;
  std::list<Entry> entries_;
  std::map<std::string, Stopwatch::time_point> resting_until_;  // By server.
};

}  // namespace rowcall
