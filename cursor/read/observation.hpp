#pragma once

#include "cursor/catalog/table_shape.hpp"
#include "cursor/read/server_state.hpp"

namespace rowcall {

// Step 2 of a poll, in one statement.
Observation observe_table(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                          ServerReader& reader, const ObservationBounds& bounds);

struct ObservedTable {
  const TableSpec& spec;
  const TableShape& shape;
  ObservationBounds bounds;
};

// The same for several tables of one job at once. A maximum below `likely_least` is not found.
std::vector<Observation> observe_tables(pg::Connection& connection, std::span<const ObservedTable> tables,
                                        ServerReader& reader);

// A snapshot is written as "xmin:xmax:open,open".
Uncommitted uncommitted_in(std::string_view snapshot);

}  // namespace rowcall
