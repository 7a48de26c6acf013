#pragma once

#include <string>

#include "core/pg/connection.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall {

// Where a column's value comes from when an INSERT leaves it out.
struct ColumnSource {
  enum class Kind {
    unknown,      // The catalog does not show it, as for a view or a foreign table.
    application,  // The column has no default, a constant one, or is computed from others.
    sequence,
    clock,
    function,  // The default calls some other function.
    trigger,
  };

  Kind kind = Kind::unknown;
  std::string default_sql;          // An identity column reads "nextval()".
  bool keeps_microseconds = false;  // The column is a timestamp of full precision.

  bool default_mentions(std::string_view part) const { return default_sql.find(part) != std::string::npos; }
};

// Needs no right on the table. Throws pg::Failure.
ColumnSource source_of(pg::Connection& connection, const TableShape& shape, const Column& column);

}  // namespace rowcall
