#pragma once

#include <map>
#include <set>

#include "cursor/catalog/table_shape.hpp"

// The names of a log and its triggers.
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

  // Gives those logs of the job that have entries and that this role may read, other than `read_logs`, each
  // by the name of the table that it was made for.
  static std::multimap<std::string, LogName> left_over(pg::Connection& connection, const std::string& job,
                                                       const std::set<std::string>& read_logs,
                                                       bool without_trigger);
  // The names of all logs of a job, or of those of its tables of one name, begin with this. It needs no
  // quotes.
  static std::string prefix_of(const std::string& job);
  static std::string prefix_of(const std::string& job, const TableShape& shape);

  // The view, or with a suffix one of its tables or functions.
  pg::QualifiedName object(std::string_view suffix = {}) const;
  std::string row_trigger() const { return "rowcall_" + name; }
  std::string truncate_trigger() const { return row_trigger() + "_truncate"; }
};

// Gives the name that the job had when this table got its triggers.
std::string name_of_job(const TableSpec& spec);

}  // namespace rowcall::capture
