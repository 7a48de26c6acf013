#pragma once

#include <atomic>
#include <filesystem>

#include "agent/config/config.hpp"
#include "agent/state/errors.hpp"
#include "agent/state/job_store.hpp"
#include "agent/state/report.hpp"
#include "core/handle.hpp"

// The store is all that the rest of the agent knows of its state. Each operation of Store, JobStore and
// SinkStore is thread-safe, happens whole or not at all, takes a page of keys where it takes any, and runs no
// code of its caller. Each may throw Failure, or Superseded if its job is gone or has another owner.
// A write that has thrown Failure may have happened all the same.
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

struct RunChoice {
  std::string job;
  std::optional<std::string> sink;
  std::optional<std::string> id;
};

class AgentLock;

// The agent's state has been replaced, or another agent has taken it over. The agent must stop.
class Displaced : public Error {
 public:
  using Error::Error;
};

// Keeps a running agent's state where the next start will look for it. For one thread.
class Guard {
 public:
  enum class Urgency { routine, last_chance };

  virtual ~Guard() = default;
  // Puts back what has been deleted, and tells what that was. It is cheap while all is well. Throws
  // Displaced, or Failure if the agent should go on and check again.
  virtual std::optional<std::string> check(Urgency urgency) = 0;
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
  virtual std::string location() const = 0;
  // Gives a store of the same state whose reads do not wait for this one's.
  virtual std::unique_ptr<Store> open_another() = 0;
  // Null if only one agent at a time can use this state.
  virtual Sharing* sharing() { return nullptr; }
  // Whether any agent is running on this state.
  virtual bool is_in_use() = 0;
  // Those that share it, the oldest first.
  virtual std::vector<AgentReport> agents() { return {}; }

  // For `run --once`, before `take_jobs`. In a shared state the agent then takes all free jobs, and keeps
  // them to its end.
  virtual void take_only_once() = 0;
  // Registers the configured jobs and becomes their owner. Unless `only` names some, it freezes all that is
  // not configured. A new sink starts with the next event. Gives every saved job. The jobs of alerts
  // are taken whatever `only` says. In a shared state it takes only this agent's share, and freezes no job
  // that another agent knows.
  virtual SavedJobs take_jobs(const Config& config, const std::vector<std::string>& only) = 0;
  // Registers the job only if it has no state in use, so that a guest leaves a service's sinks alone.
  virtual SavedJob known_job(const JobConfig& job) = 0;
  // Throws Failure if `rename` or `forget` has taken away the name of one of its jobs. So does `take_jobs`,
  // unless it has been given this configuration before.
  virtual void require_present_names(const Config& config) = 0;
  virtual std::optional<SavedJob> find_job(const std::string& name) = 0;
  virtual std::map<std::int64_t, JobRow> jobs() = 0;
  // Does no work. The result must not outlive this store.
  virtual std::unique_ptr<JobStore> open_job(std::int64_t job, Role role) = 0;
  // This changes whenever a command or a guest has written through another store.
  virtual std::int64_t outside_version() = 0;
  virtual void save_health(const std::map<std::int64_t, Health>& by_job) = 0;
  virtual void save_broken_rules(const std::map<std::int64_t, std::vector<std::string>>& by_sink) = 0;
  // The jobs that this agent knows are unwell while its last reload stands refused. Call it again and again,
  // from one thread: it writes only when it has to.
  virtual void keep_refused_reload(const std::optional<RefusedReload>& refused) = 0;
  // Whether a service is running with this configuration's file, and listens otherwise than that now says.
  virtual bool would_refuse_listen(const Config& config) = 0;

  // What commands do survives a power cut, and a running service acts on it within a moment.
  // The first two give the number of runs. With no id, `discard_runs` takes only failed ones. They and
  // `forget` go through many runs in steps, so as to need little room; one that is cut short can be repeated.
  // The later steps of a discarded run go with it.
  virtual std::int64_t retry_runs(const RunChoice& choice) = 0;
  virtual std::int64_t discard_runs(const RunChoice& choice) = 0;
  // False if the job was so already.
  virtual bool set_paused(std::int64_t job, bool paused) = 0;
  // These two surround the moving of a cursor. With `new_ids`, rows that are read again are new events.
  virtual SavedJob begin_reset(const JobConfig& job, bool new_ids) = 0;
  virtual void end_reset(std::int64_t job) = 0;
  // Replaces the job that has this name. False, with nothing changed, if that one has had events.
  virtual bool rename_job(std::int64_t job, const std::string& name) = 0;
  virtual void forget(std::int64_t job, std::optional<std::int64_t> only_sink) = 0;
  // Lets a new job have a name that one of those two has taken away. False if it is no such name.
  virtual bool free_name(const std::string& name) = 0;

  // The configured jobs, then the others that the state has.
  virtual std::vector<JobReport> report_jobs(const Config& config) = 0;
  // The configured jobs of alerts, which report_jobs() leaves out.
  virtual std::vector<JobReport> report_alerts(const Config& config) = 0;
  // For each sink: finished runs, oldest first; saved runs; the log's; then timers, by when they are due.
  // The filter's limit holds for each sink and each of these kinds.
  virtual std::vector<RunReport> report_runs(const RunFilter& filter) = 0;
  // Up to the filter's limit of runs of all sinks and kinds: the newest, or those after an earlier page.
  virtual RunPage list_runs(const RunFilter& filter, const std::optional<RunPosition>& after) = 0;
  virtual HistoryReport report_history() = 0;

  // A power cut may lose a record, which only makes the write count as anyone's.
  virtual void record_write(const WriteRecord& record) = 0;
  virtual void withdraw_write(const WriteRecord& record) = 0;
  // The `key_json` of each, the latest first.
  virtual std::vector<std::string> latest_causes(std::int64_t table, int most) = 0;

  // Call it once this process has opened all its stores. This store and the lock must outlive the result.
  // Only a file has a lock.
  virtual std::unique_ptr<Guard> guard(AgentLock* lock, const std::filesystem::path& configured) = 0;
  // Looks for damage, as far as that is quick.
  virtual void verify() = 0;
  // Deletes finished runs, idempotency keys, and what is frozen, unless it has undelivered events or its home
  // has not given it up. Names the jobs and sinks that went.
  // Newer finished runs go too, if `history` or the disk has no room for them any longer.
  virtual std::vector<std::string> drop_older_than(Time limit) = 0;
  // After the clock was set back by `step`: keeps retries and debounces from lasting that much longer.
  virtual void shorten_waits(Duration step) = 0;
  // Frees the space of deleted data, and leaves no copy of a finished row behind.
  virtual void give_space_back() = 0;
  // Makes all that was saved survive a power cut.
  virtual void flush() = 0;
};

// How messages name the configured state.
std::string describe_state(const Config& config);
std::string host_name();
// How this process is known to the agents that share its state.
std::string agent_name();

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

}  // namespace rowcall::state
