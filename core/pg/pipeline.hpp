#pragma once

#include <functional>
#include <span>

#include "core/pg/binary_statement.hpp"
#include "core/pg/copy_data.hpp"
#include "core/pg/kept_statements.hpp"
#include "core/pg/row_file.hpp"

struct pg_conn;

// What libpqxx cannot do: several statements with bound values in one round trip, and the fields of an error.
namespace rowcall::pg {

struct Request {
  Sql statement;
  bool is_timed = false;      // Its answer is sent as soon as it has ended, and the next has its own time.
  RowFile* file = nullptr;    // If set, its rows go here.
  bool is_unhurried = false;  // As in ReadOptions.
  const BinaryStatement* binary = nullptr;  // If set, this is sent in place of the statement.

  bool is_kept() const { return binary != nullptr ? binary->is_kept : statement.is_kept(); }
};

// For libpq. Throws Failure if a value holds a NUL.
std::vector<const char*> values_of(const Sql& statement);

// These throw Failure. The first takes any number of statements without values.
void run_text(pg_conn* connection, const std::string& statements);
Rows run_statement(pg_conn* connection, const Sql& statement);
// The statement is a COPY FROM STDIN.
void run_copy(pg_conn* connection, const Sql& statement, const CopyData& data);

// Calls `answered` for each request that has succeeded. Throws Failure for the first
// that has not. After any other exception the connection stays in pipeline mode, and is of no further use.
// Without `kept`, no statement is kept.
void run_pipeline(pg_conn* connection, std::span<const Request> requests, KeptStatements* kept,
                  const std::function<void(Rows)>& answered);

}  // namespace rowcall::pg
