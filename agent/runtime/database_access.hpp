#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "core/pg/connection.hpp"
#include "cursor/activity.hpp"

namespace rowcall {

// What the jobs of one database share. Thread-safe.
class DatabaseAccess {
  struct Slot {
    explicit Slot(const pg::Database& database) : connection(database) {}

    pg::Connection connection;
    Stopwatch::time_point returned;
  };

 public:
  // The use of a connection, which connects only if it is needed.
  class Lease {
   public:
    // Polls are as few as their threads. Sinks may be hundreds, so they take turns.
    enum class For { poll, sink };

    Lease(DatabaseAccess& access, For user);
    Lease(const Lease&) = delete;
    ~Lease();

    pg::Connection& operator*() const { return slot_->connection; }

   private:
    DatabaseAccess& access_;
    For user_;
    std::list<Slot>::iterator slot_;
  };

  explicit DatabaseAccess(pg::Database database) : database_(std::move(database)) {}

  const pg::Database& database() const { return database_; }
  ActivityProbe& probe() { return probe_; }

  // Closes the connections that a busy moment left behind.
  void close_spare_connections();
  // Makes every statement fail, now and later.
  void interrupt();

 private:
  const pg::Database database_;
  ActivityProbe probe_;
  std::mutex mutex_;
  std::condition_variable turn_free_;
  int turns_left_ = 4;
  std::list<Slot> idle_;  // The most recently used first.
  std::list<Slot> leased_;
  bool interrupted_ = false;
};

}  // namespace rowcall
