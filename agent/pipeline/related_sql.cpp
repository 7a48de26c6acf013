#include "agent/pipeline/related_sql.hpp"

#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

// The line break ends a trailing "-- comment".
pg::Sql in_parentheses(const pg::Sql& query) {
  return pg::Sql("(") << query << "\n)";
}

}  // namespace

pg::Sql result_sql(const pg::Sql& query, std::size_t shares) {
  const std::size_t rows = most_related_rows / shares;
  // The brackets of the array count too.
  const std::size_t bytes = most_related_bytes / shares - 2;
  // The LIMIT ends a query that would never end, and keeps the rows in their order on the way to string_agg.
  return pg::Sql("(SELECT CASE WHEN count(*) = 0 THEN '' WHEN count(*) <= ")
         << pg::number(rows) << " AND octet_length(string_agg(j, ',')) <= " << pg::number(bytes)
         << " THEN string_agg(j, ',') END FROM (SELECT row_to_json(r.*)::text j FROM "
         << in_parentheses(query) << " r LIMIT " << pg::number(rows + 1) << ") s)";
}

pg::Sql related_rows_sql(std::span<const BoundQuery* const> queries) {
  pg::Sql results;
  for (const BoundQuery* bound : queries)
    next_item(results) << result_sql(bound->query->statement.bind(bound->values), queries.size());
  return pg::Sql("SELECT nth - 1, rows_json FROM pg_catalog.unnest(ARRAY[")
         << results << "]) WITH ORDINALITY results(rows_json, nth)";
}

std::vector<std::string> plan_related(pg::Connection& connection, const JobConfig& job,
                                      const RelatedQuery& query) {
  const pg::Sql with_nulls =
      query.statement.bind(std::vector<std::optional<std::string>>(query.values.size()));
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
