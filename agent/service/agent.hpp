#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "agent/loops/guarded_tables.hpp"
#include "agent/mirrors/mirror_jobs.hpp"
#include "agent/pipeline/running_job.hpp"
#include "agent/service/databases.hpp"
#include "agent/service/pacers.hpp"

namespace rowcall {

// Keeps the work of every job running as the configuration and the store say. For the main thread only.
class Agent {
 public:
  struct Options {
    Policies policies;
    std::vector<std::string> only_jobs;  // Empty: all.
  };

  // The store and the alarm outlive it. It may be destroyed only once it has stopped.
  Agent(state::Store& store, const Alarm& alarm, Options options);

  // Starts, replaces and freezes jobs, and leaves alone those that are well and were not edited. If it
  // throws, nothing has changed.
  void apply(std::shared_ptr<const Config> config);
  // With a shared state: takes the jobs that fall to this agent, and hands over those that do not.
  void share_jobs();
  // Acts on what commands and webhooks have written to the store.
  void notice_commands();
  // Keeps retries and debounces on time if the wall clock has been set back.
  void notice_clock();
  // Lets go of the strands and connections that are no longer needed.
  void tend();
  // Unless `all` is set, the state hears only now and then of polls that brought no news.
  void save_health(bool all = false);
  void wake_alerts();

  // For `run --once`.
  bool is_finished();
  bool went_well();

  void stop();
  // Gives up the surplus jobs whose work has ended. After stop(), all are surplus.
  void release_jobs();
  bool is_delivering();
  bool has_stopped();

  // Of those that it is configured to run, whoever has them.
  std::size_t job_count() const;
  bool has_job(std::int64_t id) const { return jobs_.contains(id); }
  bool has_alerts() const;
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
  void stop_strand(Role role, std::int64_t id);
  bool can_go_on(const Job& job, const state::SavedJob& row) const;
  // Gives the ids of the jobs that go on as they were.
  std::vector<std::int64_t> run_taken_jobs(const state::SavedJobs& saved);
  void drop_lost_jobs();
  bool is_idle(const Job& job) const;
  void launch(Job& job, Stopwatch::time_point first_poll);
  void launch_sink(const Job& job, const std::shared_ptr<const SinkConfig>& sink);
  void halt(Job& job);
  std::function<void()> step_waker(const Job& job, const SinkConfig& sink);
  void subscribe_to_wake_on();
  void watch_rules(const state::SavedJobs& saved);
  void stop_watching_rules();

  state::Store& store_;
  state::Sharing* const sharing_;  // Null for a state file.
  const Options options_;
  std::shared_ptr<const Config> config_;
  std::shared_ptr<loops::GuardedTables> guarded_tables_;
  std::shared_ptr<MirrorJobs> mirror_jobs_;
  std::int64_t outside_version_ = 0;
  Moment clock_seen_ = Moment::now();
  Stopwatch::time_point shared_;
  bool has_lost_jobs_ = false;
  bool is_stopping_ = false;
  Pacers pacers_;

  Scheduler scheduler_;
  WorkerPool& delivery_pool_;
  Databases databases_{scheduler_};
  std::map<StrandKey, std::shared_ptr<Strand>> strands_;
  std::set<StrandKey> stopped_;       // These strands go once they are idle, unless they have got new work.
  std::map<std::int64_t, Job> jobs_;  // By id, which a rename keeps.
  std::map<std::int64_t, Job> surplus_;  // These are halted, and still its own.
};

}  // namespace rowcall
