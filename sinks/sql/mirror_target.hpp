#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/pg/connection.hpp"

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
  bool is_generated = false;
  bool is_always_identity = false;  // It can be inserted, but not updated.
};

// The table that a mirror writes to, as the catalog describes it now.
struct MirrorTarget {
  pg::QualifiedName name;
  std::vector<TargetColumn> columns;

  // Throws pg::Failure.
  static MirrorTarget describe(pg::Connection& connection, const pg::QualifiedName& name);
};

}  // namespace rowcall::sql
