#include "agent/pipeline/related_join.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/event/json_text.hpp"
#include "cursor/sql/row_sql.hpp"

namespace rowcall {
namespace {

// The server reads FROM first, and so knows by then which type the query's text calls for in each place. A
// cast to a domain may cut a value short that a parameter would refuse, so a domain gives NULL.
pg::Sql value_types_sql(const BoundQuery& sample) {
  pg::Sql types;
  for (std::size_t number = 1; number <= sample.values.size(); ++number) {
    next_item(types)
        << "(SELECT pg_catalog.format_type(oid, -1) FROM pg_catalog.pg_type WHERE typtype <> 'd' "
           "AND oid = pg_catalog.pg_typeof("
        << pg::Configured{fmt::format("${}", number)} << "))";
  }
  return pg::Sql("SELECT ") << types << " FROM (SELECT) one LEFT JOIN (SELECT FROM ("
                            << sample.query->statement.bind(sample.values) << "\n) q LIMIT 0) r ON true";
}

pg::Sql explained(const pg::Sql& statement) {
  return pg::Sql("EXPLAIN (FORMAT JSON) ") << statement;
}

double cost_in(const pg::Rows& plan) {
  const Json explanation = Json::parse(plan.view(0, 0));
  const Json* top = explanation.items().at(0).find("Plan");
  const Json* cost = top != nullptr ? top->find("Total Cost") : nullptr;
  if (cost == nullptr) throw Error("the server's plan has no cost");
  return std::stod(cost->text());
}

}  // namespace

std::optional<RelatedJoin> RelatedJoin::plan(pg::Connection& connection, const JobConfig& job,
                                             std::span<const BoundQuery* const> samples) try {
  // In the planner's units. Planning a query anew takes about as long as this.
  constexpr double cost_of_planning = 20;
  const pg::ReadOptions options{.access = related_access(job)};
  std::vector<pg::Sql> statements;
  for (const BoundQuery* sample : samples) statements.push_back(value_types_sql(*sample));
  const std::vector<pg::Rows> types = pg::read_all(connection, statements, options);

  RelatedJoin join;
  statements.clear();
  for (std::size_t index = 0; index < samples.size(); ++index) {
    std::vector<std::string>& names = join.types_[samples[index]->query];
    for (int column = 0; column < types[index].width(); ++column) {
      if (types[index].is_null(0, column)) return std::nullopt;
      names.push_back(types[index].text(0, column));
    }
    statements.push_back(explained(related_rows_sql(samples.subspan(index, 1))));
    statements.push_back(explained(join.rows_sql(samples.subspan(index, 1))));
  }
  const std::vector<pg::Rows> plans = pg::read_all(connection, statements, options);
  for (std::size_t index = 0; index < plans.size(); index += 2) {
    if (cost_in(plans[index + 1]) > 2 * cost_in(plans[index]) + cost_of_planning) return std::nullopt;
  }
  return join;
} catch (const Error&) {
  // The queries are written out instead, which also finds out whose fault a failure is.
  return std::nullopt;
}

pg::Sql RelatedJoin::rows_sql(std::span<const BoundQuery* const> queries) const {
  pg::Sql sql;
  for (auto first = queries.begin(); first != queries.end();) {
    const auto end =
        std::find_if(first, queries.end(), [&](auto* each) { return each->query != (*first)->query; });
    (sql.empty() ? sql : sql << " UNION ALL ")
        << join_sql({first, end}, first - queries.begin(), queries.size());
    first = end;
  }
  return sql;
}

// The query stands in FROM, where the server refuses an aggregate of nothing but the values. Elsewhere that
// would be taken over all events. The LIMIT tells the planner how many there are, and has each value cast
// once.
pg::Sql RelatedJoin::join_sql(std::span<const BoundQuery* const> alike, std::size_t first,
                              std::size_t shares) const {
  const RelatedQuery& query = *alike.front()->query;
  const std::vector<std::string>& types = types_.at(&query);
  pg::Sql lists = pg::Sql("pg_catalog.generate_series(")
                  << pg::number(first) << "::int4, " << pg::number(first + alike.size() - 1) << "::int4)";
  pg::Sql names("\"rowcall nth\"");
  pg::Sql typed = names;
  std::vector<pg::Sql> holes;
  for (std::size_t place = 0; place < types.size(); ++place) {
    std::string list;
    for (const BoundQuery* bound : alike) {
      list += list.empty() ? '[' : ',';
      bound->values[place] ? append_json_string(list, *bound->values[place]) : void(list += "null");
    }
    const auto name = pg::Identifier::from_catalog("rowcall value " + std::to_string(place));
    lists << ", pg_catalog.json_array_elements_text(" << pg::Param{list + ']'} << ")";
    names << ", " << name;
    typed << ", " << name << "::" << pg::Configured{types[place]};
    holes.push_back(pg::Sql("(") << name << ")");
  }
  return pg::Sql("SELECT \"rowcall nth\", rows_json FROM (SELECT ")
         << typed << " FROM ROWS FROM (" << lists << ") texts(" << names << ") LIMIT "
         << pg::number(alike.size()) << ") \"rowcall values\", LATERAL "
         << result_sql(query.statement.fill(holes), shares) << " result(rows_json)";
}

}  // namespace rowcall
