#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.hpp"
#include "core/pg/database.hpp"
#include "core/pg/sql.hpp"

namespace rowcall::pg {

class Failure : public Error {
 public:
  enum class Kind {
    unreachable,  // No connection could be made.
    lost,         // The connection broke.
    timeout,      // The statement ran past the database's `timeout`, or the network went silent.
    refused,      // The server answered with an error.
  };

  Failure(Kind kind, const std::string& message, std::string sqlstate = {}, std::string hint = {})
      : Error(message, std::move(hint)), kind_(kind), sqlstate_(std::move(sqlstate)) {}

  Kind kind() const { return kind_; }
  const std::string& sqlstate() const { return sqlstate_; }

 private:
  Kind kind_;
  std::string sqlstate_;
};

// A statement's result, as UTF-8 text. Cheap to copy; views into it live as long as a copy does.
class Rows {
 public:
  int size() const;
  bool empty() const { return size() == 0; }
  std::int64_t affected() const;
  // There are no columns if the statement is of a kind that returns no rows.
  int columns() const;
  std::string column_name(int column) const;
  std::int64_t column_type(int column) const;  // Its oid.

  bool is_null(int row, int column) const;
  // Empty for NULL.
  std::string_view view(int row, int column) const;
  std::string text(int row, int column) const { return std::string(view(row, column)); }
  std::optional<std::string> maybe(int row, int column) const;
  std::int64_t integer(int row, int column) const;
  bool flag(int row, int column) const { return view(row, column) == "t"; }

 private:
  friend class Link;
  struct Result;
  std::shared_ptr<const Result> result_;
};

// Connects on first use, and again once it has broken. Keeps no session state. One thread at a time.
// Of several hosts it prefers the primary. While there is none it reads from a standby and counts as
// unreachable for writing; it leaves the standby at the first transaction after a primary has answered.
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

  explicit Connection(Database database);
  ~Connection();

  const Database& database() const;
  // From any thread: makes the statement in progress fail at once, and every later one.
  void interrupt();

 private:
  friend class Transaction;
  struct Session;
  std::unique_ptr<Session> session_;
};

enum class Access {
  read,           // READ ONLY; a table whose policies filter this role is an error.
  read_filtered,  // READ ONLY; policies apply.
  write,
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
  void commit();

 private:
  Duration limit() const;
  void end(const std::string& statement);

  Connection& connection_;
  Stopwatch::time_point deadline_;
  bool open_ = false;
  bool aborted_ = false;
};

// One statement in a read-only transaction of its own.
Rows read(Connection& connection, const Sql& sql, Access access = Access::read);

}  // namespace rowcall::pg
