#pragma once

#include <string>

#include "core/error.hpp"

namespace rowcall::pg {

// What a failure's SQLSTATE means. Only failure.cpp knows the codes.
enum class Cause {
  none,  // The server has not answered with a code.

  // The server's trouble, which passes.
  server_trouble,  // Its connections, memory or I/O, or a shutdown.
  disk_full,
  out_of_locks,
  conflict,  // With another transaction or with recovery, as in a deadlock.
  timeout,   // The server has cancelled the statement.
  locked,    // A lock was not granted in time.
  read_only,

  // The statement is wrong, whatever the values.
  no_right,
  missing_table,
  missing_column,
  bad_column_reference,  // Also ON CONFLICT without an index that fits.
  untyped_parameter,
  bad_statement,  // Any other of these.

  // Other values might have passed.
  bad_value,
  bad_encoding,
  constraint,
  clash,   // With another row, by a foreign key, a unique index or an exclusion constraint.
  raised,  // By a function, or by a subquery that has several rows.

  too_large,  // A value is past a limit of the server.
  unsupported,
  internal,
  other,
};

class Failure : public Error {
 public:
  enum class Kind {
    unreachable,  // No connection could be made.
    lost,         // The connection broke.
    timeout,      // The statement ran past the database's `timeout`, or the network went silent.
    refused,      // The server answered with an error.
  };

  Failure(Kind kind, Reason reason, std::string sqlstate = {}, std::string hint = {});

  Kind kind() const { return kind_; }
  Cause cause() const { return cause_; }
  // For messages and tests. Decisions go by the cause.
  const std::string& sqlstate() const { return sqlstate_; }

  template <typename... Causes>
  bool is(Causes... causes) const {
    return ((cause_ == causes) || ...);
  }
  // The three groups of Cause. The first leaves out a conflict, a time-out, a lock and a standby, since
  // callers differ on whether those are an outage.
  bool is_servers_trouble() const { return is(Cause::server_trouble, Cause::disk_full, Cause::out_of_locks); }
  bool blames_statement() const { return cause_ >= Cause::no_right && cause_ <= Cause::bad_statement; }
  bool blames_values() const { return cause_ >= Cause::bad_value && cause_ <= Cause::raised; }

  // The same failure, with one part replaced.
  Failure as(Kind kind) const { return {kind, reason(), sqlstate_, hint()}; }
  Failure with_hint(std::string hint) const { return {kind_, reason(), sqlstate_, std::move(hint)}; }
  Failure with_reason(Reason reason) const { return {kind_, std::move(reason), sqlstate_, hint()}; }

 private:
  Kind kind_;
  std::string sqlstate_;
  Cause cause_;
};

// The fields of an error result. For an error of libpq's own, only the message is set.
struct ErrorFields {
  std::string message;
  std::string sqlstate;
  std::string hint;
  std::string routine;         // The server's function that has raised it.
  bool has_position = false;   // It is about a place in the statement's text.
  bool has_context = false;    // It comes from inside a function, a trigger, a parameter or another server.
  std::string_view statement;  // Its text, if that is known.
};

// From libpq's message, on one line and without secrets.
Failure connect_failure(std::string_view database, std::string_view message);

// One line, without SQL text or secrets. If the message might quote a value, it counts as outside words.
Failure statement_failure(const ErrorFields& fields, bool still_connected);

}  // namespace rowcall::pg
