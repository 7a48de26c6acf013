#pragma once

#include "cursor/poll_context.hpp"
#include "cursor/read/observation.hpp"

// Where a table's progress begins, and which changes to the table make it begin again.
namespace rowcall {

Stopped stopped(const std::string& message);
Stopped changed_key(const TableSpec& spec);

TableIdentity identity_of(const pg::Database& database, const TableShape& shape, const Observation& seen);
// Throws Stopped if the progress belongs to another table.
void require_same_table(const TableSpec& spec, const Progress& progress, const TableIdentity& current);
// The progress is new, and has only its identity.
void set_start(Progress& progress, const Start& start, pg::Connection& connection, const TableSpec& spec,
               const TableShape& shape, const Observation& seen);

}  // namespace rowcall
