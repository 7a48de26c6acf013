#pragma once

#include "agent/state/postgres/postgres.hpp"

namespace rowcall::state {

bool has_state(Postgres& server);
// Makes the schema and its tables, or brings them to this release's format. Several processes may do so at
// once. A newer format is refused with a Failure.
void migrate(Postgres& server);

}  // namespace rowcall::state
