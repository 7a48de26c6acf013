#pragma once

#include <span>

#include "agent/state/sink_store.hpp"
#include "agent/state/sql/engine.hpp"

// What `after` needs of the state. Each sink keeps its own place and runs, whatever it follows, so
// editing `after` moves no event. The caller holds a transaction.
namespace rowcall::state {

// The values of the column `failed` of a saved run.
enum RunState : std::uint8_t { run_waits, run_has_failed, run_awaits_first_step };

// What has become of events at the sink that this one follows.
class FirstSteps {
 public:
  FirstSteps(Engine& state, std::int64_t sink);
  FirstStep of(std::int64_t position) const { return of({&position, 1}).front(); }
  std::vector<FirstStep> of(std::span<const std::int64_t> positions) const;

 private:
  Engine& state_;
  const std::int64_t sink_;
  std::optional<std::int64_t> first_sink_;
  SinkPlace first_place_;
  std::int64_t first_position_ = 0;
};

// The sinks that follow this one.
std::vector<std::int64_t> later_sinks(Engine& state, std::int64_t sink);
// Gives them the answers, and makes due the runs that have waited for these steps.
void hand_on(Engine& state, std::int64_t sink, const std::vector<FinishedStep>& steps, Time time);
// The runs that waited for an earlier first sink become due.
void set_first_sink(Engine& state, std::int64_t sink, std::optional<std::int64_t> first_sink);

}  // namespace rowcall::state
