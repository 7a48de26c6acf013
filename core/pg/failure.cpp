#include "core/pg/failure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "core/settings/secret.hpp"
#include "core/text.hpp"

namespace rowcall::pg {
namespace {

// Whether the server's own message for a code holds names alone. It puts a row's values into DETAIL, which
// is never read.
enum class Quotes { names, values };

struct Code {
  std::string_view start;
  Cause cause;
  Quotes quotes;
  std::string_view meaning;  // Stands in for a message that may quote values.
};

// The first that fits counts.
const Code& code_of(std::string_view sqlstate) {
  using enum Cause;
  using enum Quotes;
  static constexpr auto codes = std::to_array<Code>({
      {"08", server_trouble, names, "a connection has failed"},
      {"0A", unsupported, values, "something is not supported"},
      {"21", raised, names, "there are too many rows"},
      {"22001", bad_value, names, "a value is too long"},
      {"22012", bad_value, names, "a division by zero"},
      {"22021", bad_encoding, values, "a text does not fit its encoding"},
      {"22P05", bad_encoding, values, "a text does not fit its encoding"},
      {"22", bad_value, values, "a value is not valid"},
      {"23001", clash, names, "a constraint is violated"},
      {"23503", clash, names, "a constraint is violated"},
      {"23505", clash, names, "a constraint is violated"},
      {"23P01", clash, names, "a constraint is violated"},
      {"23", constraint, names, "a constraint is violated"},
      {"25006", read_only, names, "the transaction is read-only"},
      {"25", other, names, "the transaction cannot go on"},
      {"2F", raised, values, "a function has failed"},
      {"38", raised, values, "a function has failed"},
      {"39", raised, values, "a function has failed"},
      {"3F", bad_statement, values, "a schema does not exist"},
      {"40", conflict, names, "a conflict with another transaction"},
      {"42501", no_right, names, "permission denied"},
      {"42703", missing_column, values, "a column does not exist"},
      {"42P01", missing_table, values, "a table does not exist"},
      {"42P10", bad_column_reference, names, "a column is used wrongly"},
      {"42P18", untyped_parameter, names, "a parameter has no type"},
      {"42", bad_statement, values, "the statement is not valid"},
      {"53100", disk_full, names, "the server's disk is full"},
      {"53", server_trouble, names, "the server is short of resources"},
      {"54000", too_large, values, "a limit of the server is exceeded"},
      {"54001", too_large, names, "a limit of the server is exceeded"},
      {"55P03", locked, names, "a lock was not granted"},
      {"55", other, names, "an object is not ready for that"},
      {"57014", timeout, names, "the statement was cancelled"},
      {"57", server_trouble, names, "the server is shutting down"},
      {"58", server_trouble, values, "the server cannot use a file"},
      {"P0", raised, values, "a function has raised an error"},
      {"XX000", internal, values, "an internal error of the server"},
      {"", other, values, "the server has refused the statement"},
  });
  return *std::ranges::find_if(codes, [&](const Code& code) { return sqlstate.starts_with(code.start); });
}

// The server gives this error no code of its own, and never translates it.
bool is_failed_allocation(std::string_view message) {
  return message.starts_with("invalid memory alloc request size");
}

Cause cause_of(std::string_view sqlstate, const Error& error) {
  if (sqlstate.empty()) return Cause::none;
  if (sqlstate == "XX000" && is_failed_allocation(error.reveal())) return Cause::too_large;
  if (sqlstate == "53200" && error.hint().find("max_locks") != std::string::npos) return Cause::out_of_locks;
  return code_of(sqlstate).cause;
}

// The server gives no position for a name in a statement such as TRUNCATE, nor for a value that is cast to a
// name.
bool names_what_the_statement_does(const ErrorFields& fields) {
  const std::size_t first = fields.message.find('"');
  const std::size_t last = fields.message.rfind('"');
  const Cause cause = code_of(fields.sqlstate).cause;
  return (cause == Cause::missing_table || cause == Cause::missing_column || cause == Cause::bad_statement) &&
         first + 1 < last && first != last &&
         fields.statement.find(fields.message.substr(first + 1, last - first - 1)) != std::string::npos;
}

bool may_quote_values(const ErrorFields& fields) {
  if (fields.sqlstate.empty()) return false;
  // A function can raise any code with any message, so there only the routine tells whose words they are.
  constexpr std::array<std::string_view, 5> trusted{"ProcessInterrupts", "DeadLockReport", "aclcheck_error",
                                                    "LockAcquireExtended", "PreventCommandIfReadOnly"};
  if (fields.has_context) return std::ranges::count(trusted, fields.routine) == 0;
  // Values are bound, so the statement's text has none.
  return !fields.has_position && code_of(fields.sqlstate).quotes == Quotes::values &&
         !is_failed_allocation(fields.message) && !names_what_the_statement_does(fields);
}

std::string first_line(std::string_view text) {
  const std::string masked = redact(text);
  return masked.substr(0, masked.find_first_of("\r\n"));
}

}  // namespace

Failure::Failure(Kind kind, Reason reason, std::string sqlstate, std::string hint)
    : Error(std::move(reason), std::move(hint)),
      kind_(kind),
      sqlstate_(std::move(sqlstate)),
      cause_(cause_of(sqlstate_, *this)) {}

Failure connect_failure(std::string_view database, std::string_view message) {
  // There is a line for each address that was tried, and indented advice after it.
  std::string causes;
  while (!message.empty()) {
    const std::string line(take_until(message, "\n"));
    if (line.empty() || line.front() == '\t' || causes.find(line) != std::string::npos) continue;
    causes += (causes.empty() ? "" : "; ") + line;
  }
  const auto target = database.empty() ? "the database" : fmt::format("database \"{}\"", database);
  return {Failure::Kind::unreachable, fmt::format("cannot connect to {}: {}", target, redact(causes))};
}

Failure statement_failure(const ErrorFields& fields, bool still_connected) {
  const Code& code = code_of(fields.sqlstate);
  Reason reason = first_line(fields.message);
  std::string hint = first_line(fields.hint);
  if (may_quote_values(fields)) {
    reason = {fmt::format("SQLSTATE {}, {}", fields.sqlstate, code.meaning),
              OutsideWords(reason.sentence + (hint.empty() ? "" : "; hint: " + hint))};
    hint.clear();
  }
  if (!still_connected) {
    // Only the server's own last words explain anything; libpq reports whichever of its calls came next.
    return {Failure::Kind::lost,
            "the connection to the database was lost" + (fields.sqlstate.empty() ? Reason() : ": " + reason),
            fields.sqlstate};
  }
  return {code.cause == Cause::timeout ? Failure::Kind::timeout : Failure::Kind::refused, reason,
          fields.sqlstate, hint};
}

}  // namespace rowcall::pg
