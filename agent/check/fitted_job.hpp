#pragma once

#include <optional>
#include <string>
#include <vector>

#include "agent/check/catalog.hpp"

// The job that `rowcall init` prints.
namespace rowcall {

struct FittedTable {
  TableSpec spec;  // It has a `key` if a unique index stands in for the primary key.
  TableShape shape;
  catalog::Relation relation;
  std::optional<pg::Identifier> passed_over;  // It may rise, but comparing the rows is safer.
};

struct LeftOutTable {
  pg::QualifiedName name;
  std::string why;        // It follows the name.
  bool is_match = false;  // Of a pattern, so it has to be excluded.
};

struct FittedJob {
  std::vector<FittedTable> tables;  // There is at least one.
  std::vector<TableSpec> entries;   // Of the job's `table`, each with its own cursor and key.
  std::vector<LeftOutTable> left_out;
  std::vector<pg::Identifier> credentials;  // Columns that look so, and are no table's cursor or key.

  bool is_for_one_table() const { return entries.size() == 1 && !entries[0].pattern; }
};

// `wanted` has only names and patterns. Throws Error if none of their tables can be watched.
FittedJob fit_job(pg::Connection& connection, const std::vector<TableSpec>& wanted, bool watches_changes);

}  // namespace rowcall
