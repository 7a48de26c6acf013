#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/pg/connection.hpp"
#include "sinks/sql/rounding.hpp"

namespace rowcall::sql {

struct TargetColumn {
  // The server reads any other type from a row's JSON as it is.
  enum class Base { other, json, jsonb, hstore };

  pg::Identifier name;
  std::string type;         // As SQL names it, quoted by the server.
  Base base = Base::other;  // Beneath any domains and array.
  bool is_array = false;
  bool is_not_null = false;
  bool has_default = false;
  std::string generation;             // The server's text of the expression, if the column is generated.
  bool is_always_identity = false;    // It can be inserted, but not updated.
  bool is_deferrably_unique = false;  // It is part of such a constraint, which ON CONFLICT cannot use.
  bool cascades_updates = false;      // A foreign key changes other rows when this column changes.
  Rounding rounding;
  bool is_serial = false;  // It cannot be NULL, and a sequence fills it.

  bool is_generated() const { return !generation.empty(); }
};

// The table that a mirror writes to, as the catalog describes it now.
struct MirrorTarget {
  pg::QualifiedName name;
  std::vector<TargetColumn> columns;
  std::int64_t oid = 0;
  bool has_triggers = false;  // Those of foreign keys count too.
  // A foreign key, in either direction, or a second unique index ties its rows to other rows.
  bool has_ties = false;
  bool cascades_deletes = false;  // A foreign key deletes or changes other rows when one of these is deleted.

  // Both throw pg::Failure. The second needs no right to the schema.
  static MirrorTarget describe(pg::Connection& connection, const pg::QualifiedName& name);
  static MirrorTarget describe(pg::Transaction& transaction, const pg::QualifiedName& name, std::int64_t oid);
};

// Whether the role may do as PostgreSQL's own replication does, and write with no foreign key or ordinary
// trigger in effect. Throws pg::Failure.
bool may_write_as_replica(pg::Connection& connection);
void write_as_replica(pg::Transaction& transaction);

}  // namespace rowcall::sql
