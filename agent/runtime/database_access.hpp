#pragma once

#include <condition_variable>
#include <list>
#include <mutex>

#include "agent/runtime/locked_tables.hpp"
#include "core/pg/connection.hpp"
#include "cursor/source.hpp"

namespace rowcall {

// What the jobs of one database share. Thread-safe.
class DatabaseAccess {
  struct Slot {
    explicit Slot(const pg::Database& database) : connection(database) {}

    pg::Connection connection;
    Stopwatch::time_point returned;
    std::optional<Stopwatch::time_point> turn_began;  // A sink has it.
    std::string table;
  };

 public:
  // The use of a connection, which connects only if it is needed.
  class Lease {
   public:
    // Polls are as few as their threads. Sinks may be hundreds, so they take turns. A turn that is stuck,
    // as on a locked table, holds up only the sinks that name the same table.
    enum class For { poll, sink };

    Lease(DatabaseAccess& access, For user, const std::string& table = {});
    Lease(const Lease&) = delete;
    ~Lease();

    pg::Connection& operator*() const { return slot_->connection; }

   private:
    DatabaseAccess& access_;
    std::list<Slot>::iterator slot_;
  };

  explicit DatabaseAccess(pg::Database database) : database_(std::move(database)) {}

  const pg::Database& database() const { return database_; }
  Sources& sources() { return sources_; }
  LockedTables& locked_tables() { return locked_tables_; }

  // Closes the connections that a busy moment left behind.
  void close_spare_connections();
  // Makes every statement fail, now and later.
  void interrupt();

 private:
  bool has_turn_for(const std::string& table) const;

  const pg::Database database_;
  Sources sources_;
  LockedTables locked_tables_{database_.timeout};
  std::mutex mutex_;
  std::condition_variable turn_free_;
  std::list<Slot> idle_;  // The most recently used first.
  std::list<Slot> leased_;
  bool interrupted_ = false;
};

}  // namespace rowcall
