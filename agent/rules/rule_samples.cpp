#include "agent/rules/rule_samples.hpp"

#include <fmt/core.h>

#include <optional>
#include <utility>

#include "agent/rules/rule_sources.hpp"
#include "cursor/catalog/present_tables.hpp"
#include "cursor/lookup/rows.hpp"
#include "sinks/lua/rules.hpp"

namespace rowcall {

std::string sample_row(const std::vector<const JobConfig*>& jobs, const std::string& source_table) {
  // A pattern may stand for thousands of empty tables.
  int tables_left = 100;
  for (const JobConfig* job : jobs) {
    const std::optional<pg::Database>& database = job->database;
    if (!database || !reads_table_of(*job, source_table)) continue;
    pg::Connection connection(*database);
    for (const TableSpec& table : present_tables(connection, job->tables)) {
      if (!lua::covers(source_table, table.text()) || --tables_left < 0) continue;
      if (auto row = newest_row(connection, table, describe_table(connection, table))) return std::move(*row);
    }
  }
  throw Error(fmt::format("{} has no row to try it on", source_table), "type one in");
}

}  // namespace rowcall
