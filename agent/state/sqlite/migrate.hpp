#pragma once

#include "agent/state/sqlite/database.hpp"

namespace rowcall::state {

// "rowc"; it tells a state file from any other SQLite file.
constexpr std::int64_t application_id = 0x726f7763;

// Zero for a new file. Throws Failure if it is of a newer release.
std::int64_t require_known_format(Sqlite& state);
// Makes the tables, or brings them to this release's format. A newer format is refused with a Failure, and so
// is an older one on which an agent is running.
void migrate(Sqlite& state);

}  // namespace rowcall::state
