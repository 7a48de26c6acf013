#pragma once

#include <string>
#include <vector>

#include "agent/check/catalog.hpp"

namespace rowcall {

// A way in which polling a table may delay or miss rows, or burden the server.
struct Advice {
  std::string key;  // The job's key that it is about.
  std::string message;
  std::string fix;
  std::string other_fix;  // If there is one, it is a choice in place of `fix`, and starts with "or".
};

// What happens to rows that appear below the table's cursor; it completes "such rows ...".
std::string outcome_below_cursor(const TableSpec& spec);

// `has_entity` tells that the job groups different rows into entities, whose events keep their order.
std::vector<Advice> advice_on(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                              const catalog::Relation& relation, bool has_entity = false);

// The statements that let a role read a table.
std::vector<std::string> grants_for(const catalog::Relation& relation, const std::string& sql_role);

}  // namespace rowcall
