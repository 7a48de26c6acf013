#pragma once

#include <atomic>

#include "agent/state/sqlite/file.hpp"
#include "agent/state/store.hpp"

// The store in an SQLite file.
namespace rowcall::state {

class SqliteStore : public Store {
 public:
  explicit SqliteStore(std::unique_ptr<File> file);

  std::string location() const override { return file_->file().string(); }
  std::int64_t outside_version() override { return file_->outside_version(); }
  void verify() override { file_->verify(); }
  void give_space_back() override { file_->give_space_back(); }
  void flush() override { file_->sync(); }

  // guard.cpp
  std::unique_ptr<Guard> guard(AgentLock& lock, const std::filesystem::path& configured) override;

  // jobs.cpp
  SavedJobs take_jobs(const Config& config, const std::vector<std::string>& only) override;
  SavedJob known_job(const JobConfig& job) override;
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

 private:
  const std::unique_ptr<File> file_;
  const std::int64_t token_;  // The `owner` of the jobs that this store has taken.
};

class SqliteJobStore : public JobStore {
 public:
  SqliteJobStore(File& state, std::int64_t job, std::optional<std::int64_t> token)
      : state_(state), job_(job), token_(token) {}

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
  friend class SqliteSinkStore;

  // Every write calls this first in its transaction.
  void require_ownership();
  std::optional<EventId> find_idempotency_key(const std::optional<std::string>& key);
  bool remove_timers(const Append& step);
  Appended add_entries(std::vector<Append::Entry>& entries);

  File& state_;
  const std::int64_t job_;
  const std::optional<std::int64_t> token_;    // Nothing for a guest.
  std::atomic<std::int64_t> synced_end_ = 0;   // The log before this position is known to be on disk.
  std::atomic<std::int64_t> last_growth_ = 0;  // Of the file by a page of a poll, as a guess at the next.
};

// What several operations share. The caller holds a transaction.
std::map<std::int64_t, JobRow> read_jobs(Sqlite& state, std::int64_t first = 0,
                                         std::int64_t last = INT64_MAX);
std::optional<SavedJob> read_job(Sqlite& state, const std::string& name);
std::vector<pg::TablePattern> read_listed_patterns(Sqlite& state, std::int64_t job);
// The runs of the chunk that holds this position, from there on.
std::list<Run> read_chunk(Sqlite& state, std::int64_t job, std::int64_t position);
void trim_log(Sqlite& state, std::int64_t job);
SinkPlace read_place(Sqlite& state, std::int64_t sink);
void write_place(Sqlite& state, std::int64_t sink, const SinkPlace& place);
// Saves a place that was at `from`, and drops what the sink no longer needs. Its saved runs must be written.
void move_place(Sqlite& state, std::int64_t job, std::int64_t sink, std::int64_t from,
                const SinkPlace& place);
// Whether the sink, which is at this place, has the event in its log or as a saved run.
bool is_unfinished(Sqlite& state, std::int64_t sink, const SinkPlace& place, std::int64_t position);
// Gives their groups.
std::set<std::string> remove_runs(Sqlite& state, std::int64_t sink, const LogPositions& positions);
// See DueRuns.
std::int64_t held_bytes(Sqlite& state, std::int64_t sink);
void count_runs(File& state, std::int64_t sink, const Tally& tally, std::span<const FinishedRun> finished);
void promote_first_waiting(Sqlite& state, std::int64_t sink, const std::string& group, Time time);

}  // namespace rowcall::state
