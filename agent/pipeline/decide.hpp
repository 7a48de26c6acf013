#pragma once

#include <memory>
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

// The kinds of timer that a Decision must be given for the arrivals' groups.
std::vector<state::Destination> timers_needed(const JobConfig& job);

// Decides where each event goes, and adds that to the commit. It is pure: it reads no clock and no store, and
// so holds no lock however long a condition takes. The events of one entity enter the log in their order,
// unless `due` gives them another.
// The stored timers are those of `to_save.based_on`. An event is written straight into the commit's page
// until one needs a fate of its own; from then on they are entries.
class Decision {
 public:
  // The job and the commit outlive it.
  Decision(const JobConfig& job, Time time, const std::string& zone, state::Append& to_save);
  Decision(const Decision&) = delete;
  ~Decision();

  void take(Arrival&& arrival);
  // Call it once, after the last arrival.
  void finish();

 private:
  class Rules;

  state::Append& to_save_;
  std::unique_ptr<Rules> rules_;
  std::vector<state::Timer> stored_;  // Their events are the first entries.
};

}  // namespace rowcall
