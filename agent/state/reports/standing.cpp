#include "agent/state/reports/standing.hpp"

#include "agent/state/store.hpp"

namespace rowcall::state {
namespace {

Listing listing_in_state(const StandingFacts& facts) {
  if (facts.a_live_agent_runs_it) return Listing::enabled;
  const Listing at_home = facts.taken ? facts.taken->listing : Listing::absent;
  return at_home == Listing::absent && facts.a_live_agent_knows_it ? Listing::disabled : at_home;
}

}  // namespace

Listing listing_of(const JobConfig* job) {
  return job == nullptr ? Listing::absent : job->enabled ? Listing::enabled : Listing::disabled;
}

std::string home_of(const Config& config) {
  return host_name() + ':' + config.file.lexically_normal().string();
}

Standing standing_of(const StandingFacts& facts) {
  const Listing in_state = listing_in_state(facts);
  Standing standing{in_state};
  if (facts.taken) standing = {in_state, Runner::gone, facts.taken->settings, facts.taken->home};
  if (facts.a_live_agent_runs_it || (facts.taken ? facts.taken->runs_once : facts.has_run))
    standing.runner = Runner::present;
  // A job that was taken out or switched off, and has been put back, is as new to the agents as one that they
  // never had.
  const bool is_put_back = facts.taken && listing_of(facts.configured) < in_state;
  if (is_put_back) standing.runner = Runner::none_yet;

  // With no agent running, the files at a job's home say what the next one will do.
  const bool is_next_to_run = facts.is_asked_at_home && !facts.any_agent_is_live;
  if (is_next_to_run || is_put_back || (!facts.taken && facts.configured != nullptr)) {
    if (!facts.a_live_agent_runs_it) standing.listing = listing_of(facts.configured);
    if (facts.configured != nullptr) standing.settings = HealthSettings::of(*facts.configured);
  }
  if (standing.listing == Listing::absent) standing.settings = {};
  return standing;
}

}  // namespace rowcall::state
