#pragma once

#include "agent/state/postgres/postgres.hpp"
#include "agent/state/sql/schema.hpp"

namespace rowcall::state {

bool has_state(Postgres& server);
// Gives the format, or zero if there is no state. Throws Failure if it is of a newer release.
std::int64_t require_known_format(Postgres& server);
// Makes the schema and its tables, or brings them to this release's format. Several processes may do so at
// once. A newer format is refused with a Failure, and so is an older one on which an agent is running.
void migrate(Postgres& server);

}  // namespace rowcall::state
