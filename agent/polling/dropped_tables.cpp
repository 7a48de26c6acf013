#include "agent/polling/dropped_tables.hpp"

#include <algorithm>
#include <set>

#include "cursor/capture/log_name.hpp"
#include "cursor/source.hpp"

namespace rowcall {
namespace {

std::optional<std::string> progress_of(const RunningJob& job, const std::string& table) {
  const std::optional<std::int64_t> id = job.store->table_id(table);
  return id ? job.store->open_table(*id)->load().progress : std::nullopt;
}

}  // namespace

std::vector<TableSpec> dropped_tables(pg::Connection& connection, const RunningJob& job,
                                      std::span<const std::string> listed, std::span<const TableSpec> present,
                                      std::span<const std::string> numberings) {
  std::set<std::string> present_names;
  for (const TableSpec& table : present) present_names.insert(table.name.text());
  std::set<std::string> names;
  std::set<std::string> known_logs;
  for (const std::string& name : listed) {
    const std::optional<std::string> progress =
        present_names.contains(name) ? std::nullopt : progress_of(job, name);
    if (!progress) continue;
    const SourceStatus status = SourceStatus::of(*progress);
    known_logs.insert(status.capture_log);
    const bool is_renamed =
        std::ranges::count(numberings, memory_in(*progress).columns.last_seen.numbering) > 0;
    if (status.has_log_to_read && !is_renamed) names.insert(name);
  }
  // A table may also have come and gone between two listings.
  for (const auto& [name, log] :
       capture::LogName::left_over(connection, job.config->name, known_logs, true)) {
    if (present_names.contains(name)) continue;
    const std::optional<std::string> progress = progress_of(job, name);
    if (!progress || SourceStatus::of(*progress).capture_log != log.name) names.insert(name);
  }

  std::vector<TableSpec> dropped;
  for (const std::string& name : names) {
    std::optional<TableSpec> table = find_table(job.config->tables, name);
    // One that is there has become a part of another.
    if (table && table->is_match &&
        pg::read(connection, pg::Sql("SELECT pg_catalog.to_regclass(")
                                 << pg::Param{table->name.quoted()} << ")")
            .is_null(0, 0))
      dropped.push_back(std::move(*table));
  }
  return dropped;
}

}  // namespace rowcall
