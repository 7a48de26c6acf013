#pragma once

#include "agent/state/job_store.hpp"
#include "agent/state/sql/engine.hpp"

// An event has the name that its table had when it was found. A table keeps its id under each new name.
namespace rowcall::state {

// The caller holds a transaction.
void rename_table(Engine& state, std::int64_t table, const std::string& name);
// This is JobStore::table_named().
std::optional<SavedTable> table_named(Engine& state, std::int64_t job, std::string_view name);

}  // namespace rowcall::state
