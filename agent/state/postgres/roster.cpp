#include "agent/state/postgres/roster.hpp"

namespace rowcall::state {

// A lease counts until its row is deleted, which cannot cross with a renewal.
Roster Roster::read(Engine& state) {
  auto agents = state.query("SELECT token, expires FROM agents");
  auto jobs = state.query("SELECT id, owner, removed_at FROM jobs");
  auto offers = state.query("SELECT agent, job, kind FROM offers JOIN jobs ON id = job");
  Roster roster;
  while (agents.next()) roster.lease_ends[agents.integer(0)] = agents.integer(1);
  while (jobs.next()) roster.jobs[jobs.integer(0)] = {jobs.integer(1), !jobs.is_null(2)};
  while (offers.next()) {
    roster.offers[static_cast<Offer>(offers.integer(2))][offers.integer(0)].insert(offers.integer(1));
    roster.known_jobs.insert(offers.integer(1));
  }
  return roster;
}

Owners Roster::plan() const {
  Owners present;
  for (const auto& [id, job] : jobs) present[id] = job.owner;
  Owners planned;
  for (const auto& [kind, of_kind] : offers) {
    if (kind != Offer::none) planned.merge(plan_shares(of_kind, present));
  }
  return planned;
}

}  // namespace rowcall::state
