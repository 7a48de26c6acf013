#include "agent/loops/guarded_tables.hpp"

#include <algorithm>

#include "cursor/observation.hpp"

namespace rowcall::loops {
namespace {

constexpr Duration view_lifetime = std::chrono::seconds(5);

// Takes no lock on the table.
GuardedTable::View describe(pg::Connection& connection, const TableSpec& spec) {
  TableShape shape = describe_table(connection, spec);
  const auto server =
      pg::read(connection, pg::Sql("SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time()), "
                                   "pg_catalog.pg_is_in_recovery()"));
  const bool standby = server.flag(0, 1);
  std::string system = standby ? pg::read(connection, pg::Sql(system_sql)).text(0, 0) : "";
  std::string era = era_of(connection, spec, shape.oid);
  return {std::move(shape), std::move(system), server.text(0, 0), std::move(era), standby};
}

// An array literal escapes with backslashes, where SQL doubles its quotes.
std::string array_element(const std::string& text) {
  std::string element = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') element += '\\';
    element += letter;
  }
  return element + '"';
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
  stale_at_ = Stopwatch::now() + std::max(view_lifetime, 10 * since(began));
  return view_;
}

std::shared_ptr<GuardedTables> GuardedTables::of(const Config& config, const state::SavedJobs& saved) {
  if (std::ranges::none_of(config.sinks, [](const auto& each) { return each->sink->writes_to() != nullptr; }))
    return nullptr;
  auto guarded_tables = std::make_shared<GuardedTables>();
  for (const auto& job : config.jobs) {
    for (const TableSpec& table : job->tables) {
      const auto known = saved.find(job->name);
      if (known == saved.end() || !known->second.tables.contains(table.name.text()) || !job->database)
        continue;
      auto& access = guarded_tables->access_.try_emplace(job->database->name, *job->database).first->second;
      guarded_tables->names_ +=
          (guarded_tables->all_.empty() ? "{" : ",") + array_element(table.name.name.name());
      guarded_tables->all_.emplace_back(job, table, known->second.id_of(table), access);
    }
  }
  guarded_tables->names_ += '}';
  return guarded_tables->all_.empty() ? nullptr : guarded_tables;
}

void GuardedTables::close_spare_connections() {
  for (auto& [name, access] : access_) access.close_spare_connections();
}

std::string era_of(pg::Connection& connection, const TableSpec& spec, std::int64_t oid) {
  // Without a cursor, this reads nothing of the table itself.
  ServerReader reader;
  return observe_table(connection, spec, {.oid = oid}, reader, {}).incarnation;
}

}  // namespace rowcall::loops
