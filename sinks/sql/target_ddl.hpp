#pragma once

#include <set>
#include <string>

#include "sinks/sink.hpp"

namespace rowcall::sql {

// Writes the statements that make missing targets: plain tables with the source's columns and types, and the
// job's key.
class TargetDdl {
 public:
  // Both outlive it.
  TargetDdl(pg::Connection& source, pg::Connection& destination)
      : source_(source), destination_(destination) {}

  // One line. A schema or a type that is missing too is made by the first answer that needs it. Throws
  // pg::Failure.
  std::string statements_for(const SinkUse::Table& table, const pg::QualifiedName& target);

 private:
  std::string make_schema(const pg::Identifier& schema);

  pg::Connection& source_;
  pg::Connection& destination_;
  std::set<std::string> made_;  // The statements for schemas and types that have been given.
};

}  // namespace rowcall::sql
