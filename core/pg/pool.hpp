#pragma once

#include <atomic>
#include <list>
#include <mutex>

#include "core/pg/connection.hpp"

namespace rowcall::pg {

// Keeps connections to one database between their uses. It never waits, so whoever needs a limit counts the
// loans. It is thread-safe.
class Pool {
  struct Slot {
    explicit Slot(const Database& database) : connection(database) {}

    Connection connection;
    Stopwatch::time_point returned;
    std::atomic<bool> is_spoilt = false;
  };

 public:
  // The use of a connection, which connects only if it is needed.
  class Loan {
   public:
    explicit Loan(Pool& pool);
    Loan(const Loan&) = delete;
    ~Loan();

    Connection& operator*() const { return slot_->connection; }
    // The connection is closed when it is returned.
    void spoil() { slot_->is_spoilt = true; }

   private:
    Pool& pool_;
    std::list<Slot>::iterator slot_;
  };

  explicit Pool(Database database) : database_(std::move(database)) {}

  const Database& database() const { return database_; }
  std::size_t loans();
  // Closes those that a busy moment left behind, but never the last one.
  void close_spare_connections();
  // Closes all. The statements of those that are lent fail at once.
  void cut_off();

 private:
  const Database database_;
  std::mutex mutex_;
  std::list<Slot> idle_;  // The most recently used first.
  std::list<Slot> lent_;
};

}  // namespace rowcall::pg
