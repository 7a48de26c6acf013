#pragma once

#include <string>
#include <vector>

#include "agent/check/catalog.hpp"

namespace rowcall {

// A way in which polling a table may miss rows or burden the server.
struct Advice {
  std::string key;  // The job's key that it is about.
  std::string message;
  std::string fix;
};

std::vector<Advice> advice_on(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                              const catalog::Relation& relation);

// The statements that let a role read a table.
std::vector<std::string> grants_for(const catalog::Relation& relation, const std::string& sql_role);

}  // namespace rowcall
