#pragma once

#include <atomic>
#include <mutex>

#include "agent/state/sql/engine.hpp"
#include "agent/state/store.hpp"
#include "agent/state/tenure.hpp"

// What place_in() reads, from `sinks`.
#define PLACE_COLUMNS "position, passed, running, outage, not_before, done, probing, last_sent"
// Of a row of `jobs`. PostgreSQL counts the sinks' bytes apart, so that a saved run rewrites only a small
// row.
#define BACKLOG_BYTES                                                                                       \
  "backlog_bytes{| + (SELECT coalesce(sum(run_bytes + answer_bytes), 0)::int8 FROM sink_bytes WHERE job = " \
  "jobs.id)}"

// The store in SQL, as far as it is the same in SQLite and PostgreSQL.
namespace rowcall::state {

constexpr int place_column_count = 8;

class SqlStore : public Store {
 public:
  SqlStore(std::shared_ptr<Engine> engine, std::shared_ptr<const Tenure> tenure)
      : engine_(std::move(engine)), tenure_(std::move(tenure)) {}

  std::string location() const override { return state_.location(); }
  void flush() override { state_.sync(); }

  void take_only_once() override { runs_once_ = true; }

  // agent_settings.cpp
  void keep_refused_reload(const std::optional<RefusedReload>& refused) override;
  bool would_refuse_listen(const Config& config) override;

  // jobs.cpp
  SavedJob known_job(const JobConfig& job) override;
  void require_present_names(const Config& config) override;
  std::optional<SavedJob> find_job(const std::string& name) override;
  std::map<std::int64_t, JobRow> jobs() override;
  std::unique_ptr<JobStore> open_job(std::int64_t job, Role role) override;
  void save_health(const std::map<std::int64_t, Health>& by_job) override;
  void save_broken_rules(const std::map<std::int64_t, std::vector<std::string>>& by_sink) override;
  SavedJob begin_reset(const JobConfig& job, bool new_ids) override;

  // commands.cpp
  std::int64_t retry_runs(const RunChoice& choice) override;
  std::int64_t discard_runs(const RunChoice& choice) override;
  bool set_paused(std::int64_t job, bool paused) override;
  void end_reset(std::int64_t job) override;
  bool rename_job(std::int64_t job, const std::string& name) override;
  void forget(std::int64_t job, std::optional<std::int64_t> only_sink) override;
  bool free_name(const std::string& name) override;
  std::vector<std::string> drop_older_than(Time limit) override;
  void shorten_waits(Duration step) override;

  // report_jobs.cpp, report_runs.cpp
  std::vector<JobReport> report_jobs(const Config& config) override;
  std::vector<JobReport> report_alerts(const Config& config) override;
  std::vector<RunReport> report_runs(const RunFilter& filter) override;
  RunPage list_runs(const RunFilter& filter, const std::optional<RunPosition>& after) override;
  HistoryReport report_history() override;

  // own_writes.cpp
  void record_write(const WriteRecord& record) override;
  void withdraw_write(const WriteRecord& record) override;
  std::vector<std::string> latest_causes(std::int64_t table, int most) override;

 protected:
  // A row for each job that a live agent has in its configuration: the job's id, the agent's token, and
  // whether that agent would run it.
  virtual Query jobs_of_live_agents() = 0;
  // The one under which this store has last taken jobs.
  std::shared_ptr<const Tenure> tenure() {
    const std::lock_guard lock(tenure_mutex_);
    return tenure_;
  }
  void set_tenure(std::shared_ptr<const Tenure> tenure) {
    const std::lock_guard lock(tenure_mutex_);
    tenure_ = std::move(tenure);
  }

  const std::shared_ptr<Engine> engine_;
  Engine& state_ = *engine_;
  bool runs_once_ = false;

 private:
  std::optional<std::pair<std::int64_t, RefusedReload>> saved_refusal_;  // With the token.
  std::mutex tenure_mutex_;
  std::shared_ptr<const Tenure> tenure_;
};

class SqlJobStore : public JobStore {
 public:
  SqlJobStore(Engine& state, std::int64_t job, std::shared_ptr<const Tenure> tenure);

  bool is_held() const override { return !tenure_ || tenure_->holds(); }

  // job_store.cpp
  std::unique_ptr<CursorStore> open_table(std::int64_t table) override;
  JobRow row() override;
  std::string episodes() override;
  Room room(std::int64_t max_backlog, const std::optional<std::string>& idempotency_key) override;
  std::optional<Appended> append(Append step) override;
  GroupTimers timers_of(std::set<std::string> groups, const std::vector<Destination>& kinds) override;
  std::vector<Timer> timers_due(Destination kind, Time time) override;
  std::optional<Time> next_timer() override;

  // matched_tables.cpp
  SavedListing save_listing(std::span<const TableSpec> entries, std::span<const TableSpec> present) override;
  std::vector<pg::TablePattern> listed_patterns() override;
  std::optional<std::int64_t> table_id(const std::string& name) override;

  // sink_store.cpp
  std::unique_ptr<SinkStore> open_sink(std::int64_t sink) override;

  // own_writes.cpp
  bool has_own_writes(std::int64_t table) override;
  std::map<std::string, std::uint32_t> deleters_of(std::int64_t table,
                                                   const std::vector<std::string>& keys) override;
  std::vector<std::optional<FoundWrite>> writers_of(std::int64_t table,
                                                    const std::vector<RowVersion>& rows) override;
  void drop_writes_before(std::int64_t table, Time limit) override;

 private:
  friend class SqlSinkStore;

  Scope scope() const { return Scope::of_job(job_); }
  // Every write calls this first in its transaction. It gives the job's next id.
  EventId require_ownership();
  std::optional<EventId> find_idempotency_key(const std::optional<std::string>& key);
  bool remove_timers(const Append& step);
  Appended add_entries(std::vector<Append::Entry>& entries, EventId next);

  Engine& state_;
  const std::int64_t job_;
  const std::shared_ptr<const Tenure> tenure_;  // Null for a guest.
  const std::uint64_t id_salt_;
  std::atomic<std::int64_t> synced_end_ = 0;   // The log before this position is known to be on disk.
  std::atomic<std::int64_t> last_growth_ = 0;  // Of the file by a page of a poll, as a guess at the next.
};

// What several operations share. The caller holds a transaction.
std::map<std::int64_t, JobRow> read_jobs(Engine& state, std::int64_t first = 0,
                                         std::int64_t last = INT64_MAX);
SavedJobs read_saved_jobs(Engine& state, std::int64_t first = 0, std::int64_t last = INT64_MAX);
std::optional<SavedJob> read_job(Engine& state, const std::string& name);
std::vector<pg::TablePattern> read_listed_patterns(Engine& state, std::int64_t job);
// The runs of the chunk that holds this position, from there on.
std::list<Run> read_chunk(Engine& state, std::int64_t job, std::int64_t position);
// Zero if the sink is gone.
std::int64_t job_of_sink(Engine& state, std::int64_t sink);
void trim_log(Engine& state, std::int64_t job);
SinkPlace read_place(Engine& state, std::int64_t sink);
// The row begins with PLACE_COLUMNS.
SinkPlace place_in(const Query& row);
void write_place(Engine& state, std::int64_t sink, const SinkPlace& place);
// Saves a place that was at `from`, and drops what the sink no longer needs. Its saved runs must be written.
void move_place(Engine& state, std::int64_t job, std::int64_t sink, std::int64_t from,
                const SinkPlace& place);
// Whether the sink, which is at this place, has the event in its log or as a saved run.
bool is_unfinished(Engine& state, std::int64_t sink, const SinkPlace& place, std::int64_t position);
// Gives their groups.
std::set<std::string> remove_runs(Engine& state, std::int64_t sink, const LogPositions& positions);
// See DueRuns.
std::int64_t held_bytes(Engine& state, std::int64_t sink);
void count_runs(Engine& state, std::int64_t sink, const Tally& tally, std::span<const FinishedRun> finished);
void promote_first_waiting(Engine& state, std::int64_t sink, const std::string& group, Time time);

}  // namespace rowcall::state
