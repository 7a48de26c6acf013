#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "agent/config/config.hpp"
#include "agent/runtime/database_access.hpp"
#include "agent/state/store.hpp"
#include "cursor/catalog/table_shape.hpp"

namespace rowcall::loops {

constexpr pg::Literal system_sql = "SELECT (pg_catalog.pg_control_system()).system_identifier";

// One table of one job, as the loop guard shows it to the sinks that may write to it. Thread-safe.
class GuardedTable {
 public:
  // The table as the job's own role finds it.
  struct View {
    TableShape shape;
    std::string
        system;  // Only a standby needs this to be matched with its primary, and a server may refuse it.
    std::string started;  // When the server did, which tells it from a clone.
    std::string era;
    bool standby = false;
  };

  GuardedTable(std::string job, TableSpec spec, std::int64_t id, DatabaseAccess& access)
      : job_(std::move(job)), spec_(std::move(spec)), id_(id), access_(access) {}

  const std::string& job() const { return job_; }
  const TableSpec& spec() const { return spec_; }
  std::int64_t id() const { return id_; }  // In the store.
  // Never waits for a turn, since the caller holds locks.
  DatabaseAccess::Loan connection() const { return DatabaseAccess::Loan(access_); }
  // Null while it cannot be described.
  std::shared_ptr<const View> view();

 private:
  std::string job_;
  TableSpec spec_;
  std::int64_t id_;
  DatabaseAccess& access_;
  std::mutex mutex_;
  std::shared_ptr<const View> view_;
  Stopwatch::time_point stale_at_;
};

// The tables of all jobs in a configuration, also of those that are paused or left out by --job. Thread-safe.
class GuardedTables {
 public:
  // Null if no sink writes to a database, or no job has a table.
  static std::shared_ptr<GuardedTables> of(const Config& config, const state::SavedJobs& saved);

  // Those whose names may mean this table, which has a schema. A pattern's table is among them once a poll
  // has listed it. They live as long as this does.
  std::vector<GuardedTable*> named_like(const pg::QualifiedName& table, state::Store& store);
  // The name is a table's text().
  std::optional<std::int64_t> id_of(const std::string& job, const std::string& table,
                                    state::Store& store) const;
  // A condition on pg_class that holds for all of them, and for tables of the same names in other schemas.
  const pg::Sql& names() const { return names_; }
  void close_spare_connections();

 private:
  struct Job {
    std::shared_ptr<const JobConfig> config;
    std::int64_t id = 0;
  };

  // Not those of the polls, which a stop interrupts while writes are still in flight.
  std::map<std::string, DatabaseAccess> access_;
  std::map<std::string, Job> jobs_;
  pg::Sql names_;
  std::mutex mutex_;
  std::map<std::int64_t, GuardedTable> by_id_;  // Those that have been asked for.
};

}  // namespace rowcall::loops
