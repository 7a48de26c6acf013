#include "agent/pipeline/related_sql.hpp"

#include "cursor/read/row_sql.hpp"

namespace rowcall {
namespace {

// The line break ends a trailing "-- comment".
pg::Sql in_parentheses(const BoundQuery& bound) {
  return pg::Sql("(") << bound.query->statement.bind(bound.values) << "\n)";
}

pg::Param count_param(std::size_t count) {
  return {std::to_string(count)};
}

}  // namespace

pg::Sql related_rows_sql(std::span<const BoundQuery* const> queries) {
  const std::size_t rows = most_related_rows / queries.size();
  // The brackets of the array count too.
  const std::size_t bytes = most_related_bytes / queries.size() - 2;
  pg::Sql columns;
  for (const BoundQuery* bound : queries) {
    // The LIMIT ends a query that would never end, and keeps the rows in their order on the way to
    // string_agg.
    next_item(columns) << "(SELECT CASE WHEN count(*) = 0 THEN '' WHEN count(*) <= " << count_param(rows)
                       << " AND octet_length(string_agg(j, ',')) <= " << count_param(bytes)
                       << " THEN string_agg(j, ',') END FROM (SELECT row_to_json(r.*)::text j FROM "
                       << in_parentheses(*bound) << " r LIMIT " << count_param(rows + 1) << ") s)";
  }
  return pg::Sql("SELECT ") << columns;
}

std::vector<std::string> plan_related(pg::Connection& connection, const JobConfig& job,
                                      const RelatedQuery& query) {
  const BoundQuery with_nulls{&query, std::vector<std::optional<std::string>>(query.values.size())};
  const pg::Sql sql = pg::Sql(
                          "SELECT json_object_keys(row_to_json(n.*)) FROM (SELECT r.* FROM (SELECT) one "
                          "LEFT JOIN (SELECT * FROM ")
                      << in_parentheses(with_nulls) << " q LIMIT 0) r ON true) n";
  std::vector<std::string> columns;
  try {
    const pg::Rows rows = pg::read(connection, sql, related_access(job));
    for (int row = 0; row < rows.size(); ++row) columns.push_back(rows.text(row, 0));
  } catch (const pg::Failure& failure) {
    if (!failure.blames_values()) throw;
  }
  return columns;
}

pg::Access related_access(const JobConfig& job) {
  return job.allow_row_security ? pg::Access::read_filtered : pg::Access::read;
}

}  // namespace rowcall
