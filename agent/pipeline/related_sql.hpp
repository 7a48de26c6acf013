#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "core/pg/connection.hpp"

// The statements that run a job's `related` queries.
namespace rowcall {

// What one query may give for one event.
constexpr std::size_t most_related_rows = 100'000;
constexpr std::size_t most_related_bytes = 10'000'000;

// One query, with one event's values.
struct BoundQuery {
  const RelatedQuery* query = nullptr;
  std::vector<std::optional<std::string>> values;

  auto operator<=>(const BoundQuery&) const = default;
};

// Gives a subquery with one value: the query's rows as JSON objects, separated by commas. It is NULL if they
// need more than one of this many equal shares of the limits.
pg::Sql result_sql(const pg::Sql& query, std::size_t shares);

// Gives a row for each query, with its place in the list and its result. The queries share the limits.
//
// Each query is written out in full. So the server gives each value the type that its place calls for, just
// as if the query stood alone, and nothing has to be prepared on the connection.
pg::Sql related_rows_sql(std::span<const BoundQuery* const> queries);

// Has the server plan the query, take its locks and check its rights, but read no row. Gives the names of its
// columns, or none if the NULLs that stand in for its values are refused. Throws pg::Failure.
std::vector<std::string> plan_related(pg::Connection& connection, const JobConfig& job,
                                      const RelatedQuery& query);

pg::Access related_access(const JobConfig& job);

}  // namespace rowcall
