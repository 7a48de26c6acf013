#pragma once

#include <cstdint>
#include <map>
#include <set>

namespace rowcall::state {

// For each agent's token, the ids of the jobs that it is willing to run.
using Offers = std::map<std::int64_t, std::set<std::int64_t>>;
// For a job's id, an agent's token.
using Owners = std::map<std::int64_t, std::int64_t>;

// Says who should run each job that is offered. Every agent works this out for itself, from the same rows.
// A job moves only from an agent that has at least two more than another which offers it, so shares are
// even, and a plan that has been carried out, in part or whole, asks for no further moves.
Owners plan_shares(const Offers& offers, const Owners& present);

}  // namespace rowcall::state
