#pragma once

#include <string>
#include <vector>

#include "core/settings/section.hpp"
#include "sinks/sql/statement.hpp"

namespace rowcall {

// One entry of a job's `related`.
struct RelatedQuery {
  std::string name;
  sql::Statement statement;        // It can stand in parentheses.
  std::vector<Expression> values;  // One for each hole of the statement.
  Place place;
};

std::vector<RelatedQuery> read_related_queries(Section& job);

}  // namespace rowcall
