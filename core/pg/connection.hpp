#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/pg/binary_statement.hpp"
#include "core/pg/copy_data.hpp"
#include "core/pg/database.hpp"
#include "core/pg/failure.hpp"
#include "core/pg/rows.hpp"
#include "core/pg/sql.hpp"

namespace rowcall::pg {

enum class Access {
  read,           // READ ONLY; a table whose policies filter this role is an error.
  read_filtered,  // READ ONLY; policies apply.
  write,
};

class RowFile;

struct ReadOptions {
  Access access = Access::read;
  Sql settings;  // Further calls of set_config(), each after a comma.
  // The last statement's result may not fit the socket's buffers, and it must be a SELECT.
  bool is_large = false;
  RowFile* file = nullptr;  // If set, the last statement's rows go here.
  // Its rows may come a millisecond late. Otherwise each few kilobytes wake the reader, at a cost to both
  // ends.
  bool is_unhurried = false;
  // If not empty, this runs last in the transaction, while its locks are held, and its rows come last.
  Sql afterwards;
};

// Connects on first use, and again once it has broken. Relies on no session state. One thread at a time uses
// it, apart from one that reads ahead under a pin, for which the first then waits. Of several hosts it
// prefers the primary. While there is none it reads from a standby and counts as unreachable for writing; it
// leaves the standby at the first transaction after a primary has answered.
class Connection {
 public:
  // Keeps a series of transactions on one server. Once a statement has succeeded under a pin, the connection
  // is not replaced until the last pin has gone: if it breaks, every later use throws a Failure of kind
  // `lost`. Making a pin neither connects nor throws. Pins may nest, and must not outlive the connection.
  class Pin {
   public:
    explicit Pin(Connection& connection) noexcept;
    Pin(const Pin&) = delete;
    Pin& operator=(const Pin&) = delete;
    ~Pin();

   private:
    Connection& connection_;
  };

  // While this lives, the server gives up on a lock after that long, with SQLSTATE 55P03. Zero leaves that to
  // the server's own setting. It counts from the next transaction, also for a thread that reads ahead.
  class LockTimeout {
   public:
    LockTimeout(Connection& connection, Duration limit) : connection_(connection) { set(limit); }
    LockTimeout(const LockTimeout&) = delete;
    ~LockTimeout() { set(Duration(0)); }

    void set(Duration limit);

   private:
    Connection& connection_;
  };

  explicit Connection(Database database);
  ~Connection();

  const Database& database() const;
  // From any thread: makes the statement in progress fail at once, and every later one.
  void interrupt();

 private:
  friend class Transaction;
  friend class Conversation;
  friend std::vector<Rows> read_all(Connection& connection, const std::vector<Sql>& statements,
                                    const ReadOptions& options);
  struct Session;
  std::unique_ptr<Session> session_;
};

// READ COMMITTED, with the time-out, UTC, ISO dates and exact floats set for its own duration.
// Rolls back unless committed. Throws Failure. A connection that died while idle is replaced unnoticed,
// unless it is pinned.
class Transaction {
 public:
  // No statement is waited for much past `deadline`, even if the database's `timeout` would allow it.
  Transaction(Connection& connection, Access access,
              Stopwatch::time_point deadline = Stopwatch::time_point::max());
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;
  ~Transaction();

  // Exactly one statement, sent unnamed through the extended protocol.
  Rows query(const Sql& sql);
  // The statement is a COPY FROM STDIN.
  void copy(const Sql& statement, const CopyData& data);
  void commit();

 private:
  Duration limit() const;
  void end(const std::string& statement);

  Connection& connection_;
  std::unique_lock<std::mutex> turn_;
  Stopwatch::time_point deadline_;
  bool open_ = false;
  bool aborted_ = false;
};

// Round trips to the primary on one connection, for a caller that writes its own BEGIN and COMMIT. The first
// is repeated on a new connection if the old one had died. A transaction that is left open is rolled back.
class Conversation {
 public:
  explicit Conversation(Connection& connection);
  Conversation(const Conversation&) = delete;
  ~Conversation();

  // Gives the rows of each. Throws Failure, and then for good.
  std::vector<Rows> send(std::span<const BinaryStatement> statements);

 private:
  Connection& connection_;
  std::unique_lock<std::mutex> turn_;
  bool has_begun_ = false;
  bool has_failed_ = false;
};

// Runs the statements in a read-only transaction of their own, each with a fresh snapshot, in one round trip.
// The server commits without waiting to hear from the agent, so a frozen agent holds no lock.
std::vector<Rows> read_all(Connection& connection, const std::vector<Sql>& statements,
                           const ReadOptions& options = {});
Rows read(Connection& connection, const Sql& sql, Access access = Access::read);

}  // namespace rowcall::pg
