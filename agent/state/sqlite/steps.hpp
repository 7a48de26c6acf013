#pragma once

#include "agent/state/sink_store.hpp"
#include "agent/state/sqlite/database.hpp"

// What `after` needs of the state file. Each sink keeps its own place and runs, whatever it follows, so
// editing `after` moves no event. The caller holds a transaction.
namespace rowcall::state {

// The values of the column `failed` of a saved run.
enum RunState : std::uint8_t { run_waits, run_has_failed, run_awaits_first_step };

// What has become of events at the sink that this one follows.
class FirstSteps {
 public:
  FirstSteps(Sqlite& state, std::int64_t sink);
  FirstStep of(std::int64_t position) const;

 private:
  Sqlite& state_;
  const std::int64_t sink_;
  const std::optional<std::int64_t> first_sink_;
  const SinkPlace first_place_;
  const std::int64_t first_position_;
};

// The sinks that follow this one.
std::vector<std::int64_t> later_sinks(Sqlite& state, std::int64_t sink);
// Gives them the answers, and makes due the runs that have waited for these steps.
void hand_on(Sqlite& state, std::int64_t sink, const std::vector<FinishedStep>& steps, Time time);
// If the first sink is another than before, the runs that waited for that one become due.
void set_first_sink(Sqlite& state, std::int64_t sink, std::optional<std::int64_t> first_sink,
                    bool reads_answer);

}  // namespace rowcall::state
