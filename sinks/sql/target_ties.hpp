#pragma once

#include <string>
#include <vector>

#include "core/pg/connection.hpp"

// The constraints by which one row of a mirror's target depends on others.
namespace rowcall::sql {

struct ForeignKey {
  struct End {
    std::int64_t table = 0;  // Its oid.
    std::vector<std::string> columns;
  };

  End child;
  End parent;
};

// A unique index or an exclusion constraint. Its texts are the server's own SQL.
struct UniqueRule {
  std::vector<std::string> columns;  // Those that it has as they are, if it is a unique index.
  std::string values;  // A select list over the table's columns, which names them x1, x2 and so on.
  std::string covers;  // Holds for the rows that it is about.
  std::string clash;   // Holds for two rows `t` and `n` of `values` that exclude each other.
  bool is_deferrable = false;
};

struct TargetTies {
  std::int64_t oid = 0;
  pg::QualifiedName name;   // With its schema.
  bool is_visible = false;  // The search path has it.
  std::vector<ForeignKey> to_parents;
  std::vector<ForeignKey> from_children;
  std::vector<UniqueRule> unique_rules;

  // Throws pg::Failure.
  static TargetTies read(pg::Transaction& transaction, std::int64_t oid, bool with_foreign_keys);
};

}  // namespace rowcall::sql
