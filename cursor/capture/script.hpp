#pragma once

#include <span>

#include "cursor/catalog/table_shape.hpp"

// The SQL that makes and removes a log and its triggers, and the names that it gives them.
// Each table of each job has a log of its own, so no job waits for another, or sees a column through another.
namespace rowcall::capture {

// A log is a view of this many tables. Writers use one of them, so the others can be truncated.
constexpr int log_tables = 3;

struct LogName {
  std::string name;

  // Gives the name that a table without triggers is to get.
  static LogName for_new(const std::string& job, const TableShape& shape);
  // Gives that of the log to which the job's trigger on this table writes.
  static std::optional<LogName> find(pg::Connection& connection, const std::string& job,
                                     const TableShape& shape);

  // Gives those of all logs of the job that this role may read.
  static std::vector<LogName> all_of(pg::Connection& connection, const std::string& job);

  // The view, or with a suffix one of its tables or functions.
  pg::QualifiedName object(std::string_view suffix = {}) const;
  std::string row_trigger() const { return "rowcall_" + name; }
  std::string truncate_trigger() const { return row_trigger() + "_truncate"; }
};

// Gives the name that the job had when this table got its triggers.
std::string name_of_job(const TableSpec& spec);

// Throws Error unless triggers can see all changes of the table.
void require_capturable(const TableSpec& spec, const TableShape& shape);

// Gives the columns that `where` may name, apart from excluded ones.
std::vector<Column> columns_of_where(const TableSpec& spec, const TableShape& shape);
// Gives those and the ones that the job reads, in the table's order.
std::vector<std::string> logged_columns(const TableSpec& spec, const TableShape& shape);
// Gives the columns of `where` that are logged as text too, since their JSON does not tell their values.
std::vector<std::string> columns_as_text(pg::Connection& connection, const TableSpec& spec,
                                         const TableShape& shape);
// Gives a text that changes with the numbers by which a trigger would know the columns to log or leave out.
std::string column_numbering(const TableSpec& spec, const TableShape& shape);

// Each gives whole transactions, which change nothing if they are run again.
std::string install_script(const std::string& job, const LogName& log, const TableSpec& spec,
                           const TableShape& shape, const std::string& role,
                           const std::vector<std::string>& as_text);
// This drops the logs of the job that had these names, and needs no table to be there still.
std::string removal_script(std::span<const std::string> jobs);

}  // namespace rowcall::capture
