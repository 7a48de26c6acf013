#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>

#include "agent/config/config.hpp"
#include "agent/state/job_store.hpp"
#include "agent/state/reports/report.hpp"
#include "core/handle.hpp"

namespace rowcall::state {

struct SavedJob : JobRow {
  // A removed table or sink is frozen: it keeps its state until `retention` is over.
  struct Part {
    std::int64_t id = 0;
    bool removed = false;
    // The rest is for sinks. The first two are as `take_jobs` last found them configured.
    std::optional<std::int64_t> first_sink;  // The id of the one that its `after` names.
    bool reads_answer = false;
    std::optional<Time> last_sent;
    SinkHolds holds = SinkHolds::events;
  };

  std::map<std::string, Part> tables;
  std::map<std::string, Part> sinks;
  Health health;
  // Only `take_jobs` and `share_jobs` set these two.
  std::shared_ptr<const JobConfig> taken_as;  // Null unless this agent is to run the job.
  bool is_surplus = false;                    // This agent owns it, and is to release it.

  std::int64_t id_of(const TableSpec& table) const { return tables.at(table.name.text()).id; }
};

using SavedJobs = std::map<std::string, SavedJob>;

// Held by the one agent that polls and delivers for a state file.
class AgentLock {
 public:
  // Nothing if another agent holds it.
  static std::optional<AgentLock> take(const std::filesystem::path& state);
  static bool is_held(const std::filesystem::path& state);

  // The lock looks held even to the process that has taken it.
  static bool was_taken_here() { return is_taken; }

  const Descriptor& file() const { return file_; }

 private:
  explicit AgentLock(Descriptor file) : file_(std::move(file)) { is_taken = true; }

  static inline std::atomic<bool> is_taken = false;
  Descriptor file_;
};

// The agent's state has been replaced, or another agent has taken it over. The agent must stop.
class Displaced : public Error {
 public:
  using Error::Error;
};

// Keeps a running agent's state where the next start will look for it. A server sees to that itself, so
// this one does nothing. For one thread.
class Guard {
 public:
  enum class Urgency { routine, last_chance };

  virtual ~Guard() = default;
  // Puts back what has been deleted, and tells what that was. It is cheap while all is well. Throws
  // Displaced, or Failure if the agent should go on and check again.
  virtual std::optional<std::string> check(Urgency /*urgency*/) { return std::nullopt; }
};

// How one agent shares the jobs with the others that use the same state. It has a lease, which a thread
// renews. Once that has lapsed, the agent owns nothing until it is given jobs under a new one. For one
// thread.
class Sharing {
 public:
  virtual ~Sharing() = default;

  // Whether the jobs that it was last given are still its own. This asks no server.
  virtual bool holds_lease() = 0;
  // Takes what falls to it of the jobs that `take_jobs` was last given. Nothing if its share is as it was.
  virtual std::optional<SavedJobs> share_jobs() = 0;
  // For `run --once`: a job has an owner that may be dead, and share_jobs() will soon know.
  virtual bool awaits_an_owner() const = 0;
  // Their work has ended. An agent that is stopping is given no others.
  virtual void release(const std::vector<std::int64_t>& jobs, bool is_stopping) = 0;
  // Gives up the lease and all jobs, for good.
  virtual void leave() = 0;
};

// What an agent does to get its jobs, and saves about them while it has them.
class Ownership {
 public:
  virtual ~Ownership() = default;

  // For `run --once`, before `take_jobs`. In a shared state the agent then takes all free jobs, and keeps
  // them to its end.
  void take_only_once() { runs_once_ = true; }
  // Registers the configured jobs and becomes their owner. Unless `only` names some, it freezes all that is
  // not configured. A new sink starts with the next event. Gives every saved job. The jobs of alerts
  // are taken whatever `only` says. In a shared state it takes only this agent's share, and freezes no job
  // that another agent knows.
  virtual SavedJobs take_jobs(const Config& config, const std::vector<std::string>& only) = 0;
  // Null if only one agent at a time can use this state.
  virtual Sharing* sharing() { return nullptr; }
  // Call it once this process has opened all its stores. This store and the lock must outlive the result.
  // Only a file has a lock.
  virtual std::unique_ptr<Guard> guard(AgentLock* /*lock*/, const std::filesystem::path& /*configured*/) {
    return std::make_unique<Guard>();
  }
  // The one under which it has last taken jobs.
  std::shared_ptr<const Lease> lease();

  void save_health(const std::map<std::int64_t, Health>& by_job);
  void save_broken_rules(const std::map<std::int64_t, std::vector<std::string>>& by_sink);
  // The jobs that this agent knows are unwell while its last reload stands refused. Call it again and again,
  // from one thread: it writes only when it has to.
  void keep_refused_reload(const std::optional<RefusedReload>& refused);
  // After the clock was set back by `step`: keeps retries and debounces from lasting that much longer.
  void shorten_waits(Duration step);

 protected:
  Ownership(Engine& state, std::shared_ptr<const Lease> lease) : state_(state), lease_(std::move(lease)) {}
  void set_lease(std::shared_ptr<const Lease> lease);

  Engine& state_;
  bool runs_once_ = false;

 private:
  std::optional<std::pair<std::int64_t, RefusedReload>> saved_refusal_;  // With the token.
  std::mutex lease_mutex_;
  std::shared_ptr<const Lease> lease_;
};

}  // namespace rowcall::state
