#pragma once

#include <memory>

#include "agent/delivery/agent_host.hpp"
#include "agent/delivery/column_watch.hpp"
#include "agent/delivery/refiller.hpp"
#include "agent/delivery/sharer_turn.hpp"
#include "agent/delivery/try_planner.hpp"

namespace rowcall {

// What ties a sink's worker to others.
struct SinkPeers {
  std::shared_ptr<Pacer> pacer;      // Null without a `rate`.
  std::function<void()> wake_steps;  // Wakes the sinks that may be waiting for this one. May be empty.
  std::shared_ptr<MirrorSources> mirror_sources;         // Null unless the sink is a mirror.
  std::shared_ptr<loops::GuardedTables> guarded_tables;  // Null if no job can meet a write of this sink's.
  std::shared_ptr<const SinkConfig> config;  // This keeps a sink alive that was loaded later than its job.
};

// Delivers one job's events to one sink: keeps tries in flight, and saves what becomes of them.
// No try starts until the outcomes of all tries that have ended are saved, so a crash repeats only those in
// flight. If the store fails, the outcomes stay in memory until it works again.
class SinkWorker : public Work {
 public:
  // The sink and its store are the job's.
  SinkWorker(std::shared_ptr<RunningJob> job, const SinkConfig& sink, std::unique_ptr<state::SinkStore> store,
             SinkPeers peers);
  ~SinkWorker() override { leave_line(); }

  Wake run() override;
  bool went_well() override;
  bool is_spent() override;

 private:
  void load();
  Wake deliver();
  bool save(Time time, bool everything);
  bool plan(Moment& now);
  bool refill(Moment now);
  bool sleep_for_rate();
  Wake next_wake(Moment now) const;
  void start_tries();
  void collect();
  void abandon_tries();
  void leave_line() const;

  const std::shared_ptr<RunningJob> job_;
  const SinkConfig& sink_;
  const log::Subject subject_;
  const std::unique_ptr<state::SinkStore> store_;
  const SinkPeers peers_;
  const bool wants_answer_;
  AgentHost host_;
  MessageBuilder builder_;
  SharerTurn turn_{*job_->config, sink_};
  // These are made at the first run, when the worker that went before has saved its last.
  std::optional<RunQueue> queue_;
  std::optional<OutcomeRecorder> recorder_;
  std::optional<TryPlanner> planner_;
  std::optional<Refiller> refiller_;         // Only if the job has tables,
  std::optional<ColumnWatch> column_watch_;  // and this only if the sink takes refills too.

  std::unique_ptr<Channel> channel_;
  Stopwatch::time_point channel_used_;
  TryPlanner::Tries tries_;
  log::LastingError store_error_;
  bool last_run_worked_ = false;
  bool last_run_moved_ = false;  // It has passed an event, so more may be coming.
};

}  // namespace rowcall
