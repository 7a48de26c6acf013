#pragma once

#include <map>

#include "agent/pipeline/related_sql.hpp"

namespace rowcall {

// Runs each `related` query for many events as one join with the list of their values, so that the server
// plans it once and not for each event.
class RelatedJoin {
 public:
  // Asks the server, with one sample of each of the job's queries. Gives nothing if a query cannot be joined,
  // or would then be planned worse, as one that needs its values to rule out partitions or to choose an
  // index.
  static std::optional<RelatedJoin> plan(pg::Connection& connection, const JobConfig& job,
                                         std::span<const BoundQuery* const> samples);

  // Gives the rows that related_rows_sql() gives. The queries are in the order of BoundQuery.
  pg::Sql rows_sql(std::span<const BoundQuery* const> queries) const;

 private:
  pg::Sql join_sql(std::span<const BoundQuery* const> alike, std::size_t first, std::size_t shares) const;

  std::map<const RelatedQuery*, std::vector<std::string>>
      types_;  // Of its values, as the server spells them.
};

}  // namespace rowcall
