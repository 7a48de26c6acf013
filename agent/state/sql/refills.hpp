#pragma once

#include "agent/state/job_store.hpp"
#include "agent/state/sql/engine.hpp"

// The refills of sinks, in compressed pages. The caller holds a transaction.
namespace rowcall::state {

// One for a table that the job does not have is dropped.
void add_refill(Engine& state, std::int64_t sink, const Refill& refill);
// Throws Superseded if it takes from a replay that has been cancelled.
void edit_refills(Engine& state, const RefillEdit& edit);
// Gives the rows to each sink of the table's job that takes refills. False if there is none.
bool add_quiet_rows(Engine& state, std::int64_t table, std::span<const RefillRow> rows);
// The same for all rows of the table's copy, which are to be deleted if they are gone.
void add_rows_of_copy(Engine& state, std::int64_t table);
// This is SinkStore::due_refills().
DueRefills read_due_refills(Engine& state, std::int64_t sink, Time time, std::size_t rows);
// Moves each sink of the job past those of these events that are hidden from it. They are the log's last.
void pass_hidden_events(Engine& state, std::int64_t job, std::span<const Event* const> logged);

}  // namespace rowcall::state
