#pragma once

#include "agent/state/sql/backend.hpp"

// A job's timers. A row of `timers` is one timer, or a page: many debounces that end together, as one chunk.
// Only entities that rise make a page, so its first and last tell a lookup whether to open it. A page from
// which some timers are removed becomes a row for each of the others. Invariant: no two pages of a job
// overlap, so a lookup opens at most one for each entity.
//
// The caller holds a transaction.
namespace rowcall::state {

void add_timers(Engine& state, std::int64_t job, std::span<const Append::Entry* const> entries);
// False if the commit was decided on timers that have changed since.
bool remove_timers(Engine& state, std::int64_t job, const Append& to_save);

// What timers_in() reads.
#define TIMER_COLUMNS "id, event, due, kind, count"
std::vector<Timer> timers_in(const Query& row);

}  // namespace rowcall::state
