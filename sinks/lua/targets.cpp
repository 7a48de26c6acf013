#include "sinks/lua/targets.hpp"

#include <fmt/core.h>

#include <optional>
#include <set>
#include <string>
#include <utility>

#include "core/text.hpp"
#include "sinks/lua/operation.hpp"
#include "sinks/writing/destination.hpp"

namespace rowcall::lua {
namespace {

// A script may give thousands of operations, of which few differ in more than their values.
constexpr std::size_t most_planned = 50;

std::optional<pg::Sql> whole_statement(const Json& operation) {
  try {
    auto statements = statements_for({operation}, "");
    if (!statements.empty()) return std::move(statements.front());
  } catch (const Error&) {
    // The script makes its cells as it runs.
  }
  return std::nullopt;
}

Error missing_target(pg::Connection& connection, const pg::QualifiedName& table) {
  pg::Sql neighbours("SELECT relname FROM pg_catalog.pg_class WHERE relkind IN ('r', 'p', 'v', 'f') AND ");
  if (table.schema) {
    neighbours << "relnamespace IN (SELECT oid FROM pg_catalog.pg_namespace WHERE nspname = "
               << pg::Param{table.schema->name()} << ")";
  } else {
    neighbours << "pg_catalog.pg_table_is_visible(oid)";
  }
  const pg::Rows rows = pg::read(connection, neighbours);
  std::vector<std::string> names;
  names.reserve(rows.size());
  for (int row = 0; row < rows.size(); ++row) names.push_back(rows.text(row, 0));
  return Error(fmt::format("it writes to {}, which is no table of the sink's database", table.text()),
               did_you_mean(table.name.name(), names));
}

}  // namespace

std::vector<Error> target_misfits(pg::Connection& connection, const Json::Array& operations) {
  std::vector<Error> misfits;
  std::set<std::string> planned;
  for (const Json& operation : operations) {
    const auto table = pg::QualifiedName::try_parse(operation.at("table").text());
    if (!table) continue;
    const auto whole = whole_statement(operation);
    const pg::Sql statement = whole ? *whole : pg::Sql("SELECT FROM ") << *table;
    if (planned.size() == most_planned || !planned.insert(statement.text()).second) continue;
    const auto failure = writing::planning_failure(connection, statement);
    if (failure && failure->is(pg::Cause::missing_table)) {
      misfits.push_back(missing_target(connection, *table));
    } else if (failure && whole) {
      misfits.emplace_back(fmt::format("the database would refuse its {} on {}: {}",
                                       operation.at("op").text(), table->text(), failure->reveal()),
                           failure->is(pg::Cause::no_right) ? writing::full_grant(connection, *table) : "");
    }
  }
  return misfits;
}

}  // namespace rowcall::lua
