#pragma once

#include "agent/state/sql/backend.hpp"

namespace rowcall::state {

// Deletes the saved runs and the history of these sinks, in transactions of its own.
void delete_runs(Engine& state, const std::vector<std::int64_t>& sinks);

}  // namespace rowcall::state
