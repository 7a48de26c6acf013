#include "agent/mirrors/configured_sources.hpp"

#include <fmt/core.h>

#include "cursor/lookup/rows.hpp"

namespace rowcall {
namespace {

// The caller is in a transaction on the target, so a source's failure must not pass for one of that.
template <typename Read>
auto from_source(const Read& read) try {
  return read();
} catch (const pg::Failure& failure) {
  const Reason why = "cannot read the rows that the target's constraints involve: " + failure.reason();
  if (failure.blames_values()) throw Error(why);
  throw pg::Failure(pg::Failure::Kind::unreachable, why);
}

}  // namespace

std::optional<MirrorSources::Source> ConfiguredSources::source_of(const pg::QualifiedName& target,
                                                                  bool is_visible) {
  return from_source([&]() -> std::optional<Source> {
    const std::vector<MirroredTable> tables = jobs_->tables_mirrored_into(destination_, target, is_visible);
    if (tables.empty()) return std::nullopt;
    const auto& [job, sink, table] = tables.front();
    Source source{.job = job->name,
                  .sink = sink->name,
                  .table = table.name.text(),
                  .has_deletes = job->events.contains(EventKind::remove)};
    if (tables.size() > 1 || job->when || sink->when || job->delay || job->due || !sink->after.empty())
      return source;
    const DatabaseAccess::Loan connection(jobs_->database_of(*job), source.table);
    source.key = names_of(describe_table(*connection, table).key);
    source.is_followed = !source.key.empty();
    return source;
  });
}

std::vector<MirrorSources::Row> ConfiguredSources::read(const Source& source,
                                                        const std::vector<std::string>& columns,
                                                        std::span<const std::string> values) {
  return from_source([&] {
    const JobConfig& job = jobs_->job(source.job);
    const TableSpec table = find_table(job.tables, source.table).value();
    const DatabaseAccess::Loan connection(jobs_->database_of(job), source.table);
    const TableShape shape = describe_table(*connection, table);
    std::vector<Row> rows;
    // The target fills a column that the source lacks by itself, so no row of the source has its values.
    for (FoundRow& found :
         find_rows_by(*connection, table, shape, columns, values).value_or(std::vector<FoundRow>()))
      rows.push_back({std::move(found.row), std::move(found.exact)});
    return rows;
  });
}

void ConfiguredSources::refill(const Source& source, const std::vector<std::string>& keys) {
  std::optional<std::int64_t> sink_id;
  try {
    const state::SavedJob saved = store_.known_job(jobs_->job(source.job));
    if (store_.commands().refill_later(source.job, source.sink, source.table, keys))
      sink_id = saved.sinks.at(source.sink).id;
  } catch (const Error& error) {
    throw pg::Failure(pg::Failure::Kind::unreachable, error.reason());
  }
  if (sink_id) return jobs_->wake(*sink_id);
  throw pg::Failure(pg::Failure::Kind::unreachable,
                    fmt::format(R"(its rows need those of job "{}", which has not yet run with sink "{}")",
                                source.job, source.sink));
}

}  // namespace rowcall
