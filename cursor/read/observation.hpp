#pragma once

#include "cursor/catalog/table_shape.hpp"
#include "cursor/progress.hpp"
#include "cursor/read/server_state.hpp"

// Step 2 of a poll, and what else needs the cursor column's type.
namespace rowcall {

// What one snapshot shows of a table and its server.
struct Observation {
  ColumnMaximum maximum;  // This has no value for a table with no cursor.
  std::string snapshot;
  std::string catalog_version;
  ServerState server;
  std::string incarnation;  // This changes with a restore, a failover or an altered sequence.
  std::string top_xmin;
  std::string top_hash;
  std::int64_t future_rows = 0;
  std::int64_t null_rows = 0;
  std::int64_t partitions = 0;  // These are the ones just below the table.
};

// What is known before the table is read.
struct ObservationBounds {
  std::optional<Time> activity_clock;  // The open transactions were listed at this time of the server.
  CursorValue likely_least;            // The maximum is looked for from here upward first.
};

Observation observe_table(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                          ServerReader& reader, const ObservationBounds& bounds);

std::string without_timeline(std::string incarnation);

// Gives two columns that tell one version of a row from another: its xmin, if readable, and a hash.
pg::Sql row_identity_sql(const TableShape& shape);

// Ranks the values here where that is certain, and otherwise has the server do it in one statement.
CursorOrder rank_values(pg::Connection& connection, const Column& cursor,
                        const std::vector<CursorValue>& values);

// Gives the value as the server writes it. Throws Error if it does not fit the column's type.
std::string cursor_value(pg::Connection& connection, const TableShape& shape, const std::string& typed);

// Tells whether the cursor column now draws values that were passed long ago, and updates the evidence.
bool was_set_back(pg::Connection& connection, const TableSpec& spec, const TableShape& shape,
                  const Observation& seen, const CursorOrder& order, bool has_history,
                  CursorProgress& progress);

}  // namespace rowcall
