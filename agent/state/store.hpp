#pragma once

#include "agent/state/commands.hpp"
#include "agent/state/errors.hpp"
#include "agent/state/reports/reports.hpp"
#include "agent/state/upkeep.hpp"

// The store is all that the rest of the agent knows of its state. Each operation of it and its parts is
// thread-safe, happens whole or not at all, takes a page of keys where it takes any, and runs no code of its
// caller. Each may throw Failure, or Superseded if its job is gone or has another owner.
// A write that has thrown Failure may have happened all the same.
namespace rowcall::state {

class Query;

class Store {
 public:
  // An owner's writes are refused once another store has taken the job. Commands and webhooks are guests.
  enum class Role { owner, guest };

  // Makes the state if there is none. A damaged or newer one is refused.
  static std::unique_ptr<Store> open(const Config& config);
  // The same, except that with `require_state` it makes none.
  static std::unique_ptr<Store> open_configured(const Config& config);
  // Throws Failure if `require_state` is set and there is no state.
  static void require_if_configured(const Config& config);
  static bool exists(const Config& config);
  // Whether there is a state, and opening it would migrate nothing.
  static bool opens_unchanged(const Config& config);
  // For commands that only look: where there is no state, this gives an empty one and makes none.
  static std::unique_ptr<Store> inspect(const Config& config);
  static std::unique_ptr<Store> temporary();

  virtual ~Store() = default;
  std::string location() const;
  // Gives a store of the same state whose reads do not wait for this one's.
  virtual std::unique_ptr<Store> open_another() = 0;
  // Whether any agent is running on this state.
  virtual bool is_in_use() = 0;
  // Those that share it, the oldest first.
  virtual std::vector<AgentReport> agents() { return {}; }
  // This changes whenever a command or a guest has written through another store.
  virtual std::int64_t outside_version() = 0;

  // Registers the job only if it has no state in use, so that a guest leaves a service's sinks alone.
  SavedJob known_job(const JobConfig& job);
  // The same, and it registers the sinks that no agent has run yet.
  SavedJob known_job_with_sinks(const JobConfig& job);
  std::optional<SavedJob> find_job(const std::string& name);
  std::map<std::int64_t, JobRow> jobs();
  // For Config::recall. The store outlives the configuration's use.
  std::unique_ptr<Recall> recall();
  // The same for a command. It opens the state at its first call, and neither makes nor migrates one.
  static std::unique_ptr<Recall> recall(const Config& config);

  // These do no work, and their results must not outlive this store.
  std::unique_ptr<JobStore> open_job(std::int64_t job, Role role);
  virtual Ownership& ownership() = 0;
  Commands commands() { return {*this, *engine_}; }
  Reports reports() { return {*this, *engine_}; }
  Upkeep upkeep() { return Upkeep(*engine_); }
  OwnWrites own_writes() { return OwnWrites(*engine_); }

 protected:
  explicit Store(std::shared_ptr<Engine> engine) : engine_(std::move(engine)) {}

 private:
  friend class Reports;

  // A row for each job that a live agent has in its configuration: the job's id, the agent's token, and
  // whether that agent would run it.
  virtual Query jobs_of_live_agents() = 0;

  const std::shared_ptr<Engine> engine_;
};

// How messages name the configured state.
std::string describe_state(const Config& config);
std::string host_name();
// How this process is known to the agents that share its state.
std::string agent_name();

}  // namespace rowcall::state
