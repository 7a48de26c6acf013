#include "agent/loops/guarded_tables.hpp"

#include <algorithm>

#include "core/pg/array.hpp"
#include "core/rest.hpp"
#include "cursor/lookup/era.hpp"

namespace rowcall::loops {
namespace {

constexpr Rest view_lifetime{.times_the_cost = 10, .shortest = std::chrono::seconds(5)};

// Takes no lock on the table.
GuardedTable::View describe(pg::Connection& connection, TableSpec spec) {
  // A write must be recognised later, also if the job waits for an edit now.
  spec.named_columns.clear();
  TableShape shape = describe_table(connection, spec);
  const auto server =
      pg::read(connection, pg::Sql("SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time()), "
                                   "pg_catalog.pg_is_in_recovery()"));
  const bool standby = server.flag(0, 1);
  std::string system = standby ? pg::read(connection, pg::Sql(system_sql)).text(0, 0) : "";
  std::string era = era_of(connection, spec, shape.oid);
  return {std::move(shape), std::move(system), server.text(0, 0), std::move(era), standby};
}

}  // namespace

std::shared_ptr<const GuardedTable::View> GuardedTable::view() {
  const std::lock_guard lock(mutex_);
  const auto began = Stopwatch::now();
  if (began < stale_at_) return view_;
  try {
    view_ = std::make_shared<const View>(describe(*connection(), spec_));
  } catch (const Error&) {
    // The job's own polls report it.
    view_.reset();
  }
  // A silent server must not hold up every write to a table of the same name elsewhere.
  stale_at_ = view_lifetime.after_turn_since(began);
  return view_;
}

std::shared_ptr<GuardedTables> GuardedTables::of(const Config& config, const state::SavedJobs& saved) {
  if (std::ranges::none_of(config.sinks, [](const auto& each) { return each->sink->writes_to() != nullptr; }))
    return nullptr;
  auto guarded_tables = std::make_shared<GuardedTables>();
  std::vector<std::string> names;
  pg::Sql patterns;
  for (const auto& job : config.jobs) {
    const auto known = saved.find(job->name);
    if (known == saved.end() || job->tables.empty() || !job->database) continue;
    guarded_tables->access_.try_emplace(job->database->name, *job->database);
    guarded_tables->jobs_[job->name] = {job, known->second.id};
    for (const TableSpec& table : job->tables) {
      if (table.pattern && table.pattern->name.has_wildcard) {
        patterns << " OR relname LIKE " << pg::Param{table.pattern->name.like()};
      } else {
        names.push_back(table.name.name.name());
      }
    }
  }
  guarded_tables->names_ << "(relname = ANY (" << pg::array_of(names) << "::name[])" << patterns << ")";
  return guarded_tables->jobs_.empty() ? nullptr : guarded_tables;
}

std::vector<GuardedTable*> GuardedTables::named_like(const pg::QualifiedName& table, state::Store& store) {
  std::vector<GuardedTable*> found;
  for (const std::string& name : {table.text(), table.name.text()}) {
    for (const auto& [job_name, job] : jobs_) {
      const std::optional<TableSpec> spec = find_table(job.config->tables, name);
      const auto id = spec ? id_of(job_name, name, store) : std::nullopt;
      if (!spec || !id) continue;
      DatabaseAccess& access = access_.at(job.config->database->name);
      const std::lock_guard lock(mutex_);
      found.push_back(&by_id_.try_emplace(*id, job_name, *spec, *id, access).first->second);
    }
  }
  return found;
}

std::optional<std::int64_t> GuardedTables::id_of(const std::string& job, const std::string& table,
                                                 state::Store& store) const {
  const auto found = jobs_.find(job);
  if (found == jobs_.end()) return std::nullopt;
  return store.open_job(found->second.id, state::Store::Role::guest)->table_id(table);
}

void GuardedTables::close_spare_connections() {
  for (auto& [name, access] : access_) access.close_spare_connections();
}

}  // namespace rowcall::loops
