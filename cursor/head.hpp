#pragma once

#include <cstdint>
#include <string>

#include "core/pg/connection.hpp"
#include "cursor/ledger.hpp"
#include "cursor/progress.hpp"
#include "cursor/table_shape.hpp"

// Step 1 of a poll, and what else needs the cursor column's type.
namespace rowcall {

// All of it comes from one snapshot.
struct HeadReading {
  Head head;  // Empty for a table with no cursor.
  std::string snapshot;
  std::string catalog_version;
  std::string system;
  std::string lineage;
  std::string top_xmin;
  std::string top_hash;
  std::int64_t future_rows = 0;
};

HeadReading read_head(pg::Connection& connection, const TableSpec& spec, const TableShape& shape);

// Compares here where that is certain, and otherwise asks the server. The arguments outlive the order.
CursorOrder order_of(pg::Connection& connection, const Column& cursor);

// The value as the server writes it. Throws Error if it does not fit the column's type.
std::string cursor_value(pg::Connection& connection, const TableShape& shape, const std::string& typed);

// Whether the cursor column now draws values that were passed long ago. Notes the reading in the lineage.
bool was_set_back(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                  const HeadReading& reading, CursorProgress& progress);

}  // namespace rowcall
