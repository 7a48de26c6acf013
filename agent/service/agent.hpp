#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "agent/delivery/pacer.hpp"
#include "agent/pipeline/running_job.hpp"
#include "agent/service/databases.hpp"

namespace rowcall {

// Keeps the work of every job running as the configuration and the store say. For the main thread only.
class Agent {
 public:
  struct Options {
    bool once = false;
    std::vector<std::string> only_jobs;  // Empty: all.
  };

  // The store and the alarm outlive it. It may be destroyed only once it has stopped.
  Agent(state::Store& store, const Alarm& alarm, Options options)
      : store_(store), alarm_(alarm), options_(std::move(options)) {}

  // Starts, replaces and freezes jobs. If it throws, nothing has changed.
  void apply(std::shared_ptr<const Config> config);
  // Acts on what commands and webhooks have written to the store.
  void notice_commands();
  // Keeps retries and debounces on time if the wall clock has been set back.
  void notice_clock();
  // Wakes the work that is due, and gives the time until more is.
  Duration tend();
  void save_health();
  void wake_alerts();

  // For `run --once`.
  bool is_finished();
  bool went_well();

  void stop();
  bool is_delivering();
  bool has_stopped();

  std::size_t job_count() const { return jobs_.size() - config_->alert_jobs.size(); }
  // Of the polls that are under way, by job.
  std::map<std::string, PollProgress> progress() const;

 private:
  struct Job {
    std::shared_ptr<const JobConfig> config;
    state::SavedJob saved;
    std::shared_ptr<JobRecord> record;
    std::shared_ptr<RunningJob> running;   // Null while it is paused.
    std::shared_ptr<ScheduledWork> polls;  // The same.
  };

  // A strand is for the polls or timers of a job, for one of its sinks, or for the rules of a sink.
  enum class Role { rules, polls, timers, sink };
  using StrandKey = std::pair<Role, std::int64_t>;

  const std::shared_ptr<Strand>& strand(Role role, std::int64_t id);
  void launch(Job& job, Stopwatch::time_point first_poll);
  void halt(Job& job);
  void renew_pacers(const state::SavedJobs& saved);
  std::function<void()> step_waker(const Job& job, const SinkConfig& sink);
  void subscribe_to_wake_on();
  void watch_rules(const state::SavedJobs& saved);
  void stop_watching_rules();

  state::Store& store_;
  const Alarm& alarm_;
  const Options options_;
  std::shared_ptr<const Config> config_;
  std::shared_ptr<loops::GuardedTables> guarded_tables_;
  std::int64_t outside_version_ = 0;
  Moment clock_seen_ = Moment::now();
  std::map<std::string, std::shared_ptr<Pacer>> pacers_;  // By sink, for those with a `rate`.
  std::atomic<std::uint64_t> steps_woken_ = 0;            // How often one sink has woken others.

  WorkerPool delivery_pool_{{.few = 4, .most = 256, .patience = Duration(20)}};
  Databases databases_;
  std::map<StrandKey, std::shared_ptr<Strand>> strands_;
  std::map<std::int64_t, Job> jobs_;  // By id, which a rename keeps.
};

}  // namespace rowcall
