#pragma once

#include "cursor/progress.hpp"

// Where a table's progress begins, and which changes to the table make it begin again.
namespace rowcall {

Stopped stopped(const std::string& message);

TableIdentity identity_of(const TableShape& shape, const Observation& seen);
// Throws Stopped if the progress belongs to another table.
void require_same_table(const WatchedTable& table, const Progress& progress, const TableIdentity& current);
// Fills in a new progress, which has only its identity, and gives the edit that goes with it.
CursorEdit set_start(const WatchedTable& table, Progress& progress, const Start& start,
                     const CursorValue& maximum);

}  // namespace rowcall
