#pragma once

#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/state/job_store.hpp"

namespace rowcall {

// An event that enters a job's pipeline, which is: debounce, the conditions, then `delay` or `due`.
struct Arrival {
  enum class Stage {
    hold,  // It waits ahead of the pipeline, until its poll has shown whether it is part of an import.
    debounce,
    conditions,
    log,          // It goes past every condition and timer.
    own_delete,   // It must not fire, but it cancels its entity's planned events.
    chain_limit,  // It must not fire, and is shown as skipped if it would have.
  };

  Event event;
  Stage first_stage = Stage::debounce;
};

// A replay or a refill shows a sink the row as it is now. A change that is being debounced has to go ahead
// of that, since a later one could still cancel it, and the sink would keep that version.
bool ends_debounce(const JobConfig& job, const Arrival& arrival);

// The kinds of timer that decide() must be given for the arrivals' groups.
std::vector<state::Destination> timers_needed(const JobConfig& job);

// Decides where each event goes, and adds that to the commit. It is pure: it reads no clock and no store, and
// so holds no lock however long a condition takes. The events of one entity enter the log in their order,
// unless `due` gives them another.
void decide(const JobConfig& job, Time time, const std::string& zone, std::vector<Arrival> arrivals,
            state::Append& to_save);

}  // namespace rowcall
