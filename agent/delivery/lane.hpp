#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "agent/delivery/fate.hpp"
#include "agent/delivery/host.hpp"
#include "agent/delivery/preparer.hpp"
#include "agent/delivery/run_queue.hpp"
#include "agent/pipeline/running_job.hpp"

namespace rowcall {

// Delivers one job's events to one sink: picks the runs that may go next, and keeps tries in flight.
class Lane : public Work {
 public:
  // `index` is the sink's place in the job's configuration.
  Lane(std::shared_ptr<RunningJob> job, std::size_t index);

  Wake run() override;
  bool went_well() override;

 private:
  struct Flight {
    RunQueue::List runs;
    std::vector<Message> messages;
    std::optional<Stopwatch::time_point> started;
  };

  void deliver();
  bool may_start(Time time) const;
  bool plan_tries(Time time);
  bool fill(Flight& flight, Time time);
  void start_tries();
  void collect();
  void land(Flight& flight, std::vector<Outcome>& outcomes);
  void ground_all();
  Wake next_wake();

  std::shared_ptr<RunningJob> job_;
  const SinkConfig& sink_;
  const std::int64_t sink_id_;
  const log::Subject subject_;
  Sink::Traits traits_;
  Host host_;
  Preparer preparer_;
  // Made at the first run, when the lane that went before has saved its last.
  std::optional<RunQueue> queue_;
  std::optional<Fate> fate_;

  std::unique_ptr<Channel> channel_;
  Stopwatch::time_point channel_used_;
  std::map<std::uint64_t, Flight> flights_;
  std::uint64_t last_ticket_ = 0;
  Time planned_at_;
  // Hashes of the entities that must not get another run in flight just now.
  std::unordered_set<std::size_t> busy_;

  bool held_runs_back_ = false;
  bool broken_ = false;
  log::LastingError state_error_;
};

}  // namespace rowcall
