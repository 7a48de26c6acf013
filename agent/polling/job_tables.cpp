#include "agent/polling/job_tables.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "agent/polling/dropped_tables.hpp"
#include "cursor/catalog/present_tables.hpp"

namespace rowcall {
namespace {

// Which tables match also depends on the search path, and on which of several hosts has answered.
constexpr Duration listing_lifetime = std::chrono::minutes(1);

}  // namespace

JobTables::JobTables(const RunningJob& job)
    : job_(job), has_patterns_(rowcall::has_patterns(job.config->tables)) {
  if (has_patterns_) return;
  for (const TableSpec& spec : job.config->tables)
    tables_.push_back(std::make_unique<Table>(spec, job.saved.id_of(spec), job));
}

// A sink that was taken out may come back, and has to learn of the rows that have left the copy meanwhile.
TableSpec JobTables::for_frozen_sinks(TableSpec table, const RunningJob& job) {
  table.lists_quiet_changes |= std::ranges::any_of(job.saved.sinks, [](const auto& sink) {
    return sink.second.removed && sink.second.holds == state::SinkHolds::latest;
  });
  return table;
}

void JobTables::refresh(pg::Connection& connection, const PollRequest& request) {
  job_.config->tables.front().others->forget();
  const std::optional<std::string> mark = job_.database->sources().commit_mark(connection, request);
  if (mark && mark == listed_mark_ && listed_ && since(*listed_) < listing_lifetime) return;
  list(connection);
  listed_mark_ = mark;
}

void JobTables::list(pg::Connection& connection) {
  std::vector<TableSpec> present = present_tables(connection, job_.config->tables);
  const auto is_same = [](const TableSpec& spec, const auto& table) { return spec.name == table->spec.name; };
  if (!listed_) warn_of_empty_patterns(present);
  const bool is_as_listed = listed_ && std::ranges::equal(present, tables_, is_same);
  const std::vector<std::string> numberings =
      is_as_listed ? std::vector<std::string>() : numberings_of(connection, present);
  if (job_.config->tables.front().captures && (!is_as_listed || since(logs_listed_) >= listing_lifetime)) {
    logs_listed_ = Stopwatch::now();
    for (TableSpec& table : dropped_tables(connection, job_, listed_names(), present, numberings))
      present.push_back(std::move(table));
  }
  if (!listed_ || !std::ranges::equal(present, tables_, is_same)) {
    const state::SavedListing saved = job_.store->save_listing(job_.config->tables, present, numberings);
    ++job_.listings;
    std::map<std::int64_t, std::unique_ptr<Table>> earlier;
    for (auto& table : std::exchange(tables_, {})) earlier[table->id].swap(table);
    for (std::size_t at = 0; at < present.size(); ++at) {
      const auto [id, came_later] = saved.tables[at];
      present[at].came_later = came_later;
      if (came_later) present[at].start = {Start::Kind::beginning};
      std::unique_ptr<Table>& kept = earlier[id];
      tables_.push_back(kept && kept->spec.name == present[at].name
                            ? std::move(kept)
                            : std::make_unique<Table>(present[at], id, job_));
    }
    for (const std::string& name : saved.gone)
      log::write(log::Level::info, job_.subject(), fmt::format("{} is no longer among its tables", name));
  }
  listed_ = Stopwatch::now();
}

void JobTables::prepare_from(std::size_t place, pg::Connection& connection, const PollRequest& request) {
  // The tables of one statement hold their locks until its end.
  constexpr std::size_t most_together = 50;
  std::vector<Source*> sources;
  for (; place < tables_.size() && sources.size() < most_together; ++place) {
    if (std::exchange(tables_[place]->is_prepared, true)) break;
    sources.push_back(tables_[place]->source.get());
  }
  job_.database->sources().prepare_first_polls(connection, sources, request);
}

std::vector<std::string> JobTables::listed_names() const {
  std::vector<std::string> names;
  for (const auto& table : tables_) names.push_back(table->spec.name.text());
  for (const auto& [name, saved] : job_.saved.tables) {
    if (!listed_ && !saved.removed) names.push_back(name);
  }
  return names;
}

bool JobTables::contains(const pg::QualifiedName& name) const {
  return std::ranges::any_of(tables_, [&](const auto& table) { return table->spec.name == name; });
}

void JobTables::warn_of_empty_patterns(const std::vector<TableSpec>& present) const {
  const std::vector<pg::TablePattern> listed = job_.store->listed_patterns();
  for (const TableSpec& entry : job_.config->tables) {
    if (!entry.pattern || std::ranges::count(present, entry.entry, &TableSpec::entry) > 0) continue;
    if (!job_.policies.repeats_warnings && std::ranges::count(listed, *entry.pattern) > 0) continue;
    log::write(log::Level::warn, job_.subject(), fmt::format("no table matches {} yet", entry.text()),
               "one that appears will be read from its beginning");
  }
}

}  // namespace rowcall
