#pragma once

#include "agent/state/postgres/postgres.hpp"

namespace rowcall::state {

// No time-out of the server ends a transaction whose client has stopped in the middle of a request, and its
// locks would hold up jobs for good. So this ends those of any rowcall process that wait for their client, if
// their lease is over, or if they have waited too long and are in another's way. One that waits for anything
// else is spared: a commit that waits for a standby would show before it is safe.
//
// `lapsed_token` is that of a lease which the caller has given up, or zero. Throws Failure if there is such a
// transaction, and the role may not end it.
void end_stalled_transactions(Postgres& server, std::int64_t lapsed_token = 0);

}  // namespace rowcall::state
