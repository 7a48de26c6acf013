#pragma once

#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/store.hpp"
#include "core/pg/connection.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// What `check` has found: problems, and facts that are worth knowing but need no fix.
struct Findings {
  Problems problems;
  std::vector<std::string> notes;
  std::unique_ptr<state::Store> store;  // It is null if there is no state that opens unchanged.

  void error(const JobConfig& job, const Place& place, const std::string& message, std::string hint = {}) {
    problems.error(place, about(job, message), std::move(hint));
  }
  void warn(const JobConfig& job, const Place& place, const std::string& message, std::string hint = {}) {
    problems.warn(place, about(job, message), std::move(hint));
  }
  void add(const JobConfig& job, Problem problem) {
    problem.message = about(job, problem.message);
    problems.add(std::move(problem));
  }
  void note(const JobConfig& job, const std::string& message) { notes.push_back(about(job, message)); }

 private:
  static std::string about(const JobConfig& job, const std::string& message) {
    return "job \"" + job.name + "\": " + message;
  }
};

// What a valid configuration shows by itself.
void check_offline(const Config& config, Findings& findings);

// The state, then each database with its jobs, then each sink.
void check_live(const Config& config, Findings& findings);

// The state file's folder, or the rights on the state's schema.
void check_state(const Config& config, Findings& findings);

// The problems that `status --check` would print, and an edit that the running agent would refuse.
void check_health(const Config& config, Findings& findings);

// A job's tables: rights, columns, `where`, `start`, a short poll, indexes and the size of the copy.
void check_tables(pg::Connection& connection, const Config& config, const JobConfig& job,
                  const std::string& role, Findings& findings);

// The triggers and logs of a job with `capture`, whose tables can all be described.
void check_capture(pg::Connection& connection, const JobConfig& job, std::span<const TableSpec> tables,
                   Findings& findings);

// What would stop the job at its next poll, by what its state has saved of these tables.
void check_edits(pg::Connection& connection, state::Store& store, const JobConfig& job,
                 std::span<const TableSpec> tables, Findings& findings);
// The columns that a job's keys, expressions and templates name. There is a shape for each of the tables.
void check_column_names(const JobConfig& job, const std::vector<TableSpec>& tables,
                        const std::vector<TableShape>& shapes, Findings& findings);

// The uses of $Related in a job's sinks.
void check_related_names(const Config& config, const JobConfig& job, Findings& findings);
void check_related_queries(pg::Connection& connection, const JobConfig& job, Findings& findings);

// The names in the templates of the sinks that get alerts, and whether those sinks can do without a table.
void check_alert_names(const Config& config, Findings& findings);
void check_alert_sinks(const Config& config, Findings& findings);

// For a job that would fire for every update that its sink causes, where the loop guard cannot see that.
std::optional<std::string> risk_of_loop(const JobConfig& job, const SinkConfig& sink, const std::string& why);
constexpr const char* cure_for_loop = "say which updates count, with changed or when";

}  // namespace rowcall
