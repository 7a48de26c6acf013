#include <fmt/core.h>

#include "agent/check/checks.hpp"
#include "agent/config/reset_hint.hpp"
#include "agent/state/store.hpp"

namespace rowcall {
namespace {

// A new name takes over the progress of one that has left the job.
std::optional<std::int64_t> saved_table(const state::SavedJob& saved, const JobConfig& job,
                                        const TableSpec& table) {
  if (const auto known = saved.tables.find(table.name.text()); known != saved.tables.end())
    return known->second.id;
  for (const auto& [name, left] : saved.tables) {
    if (!table.is_match && !left.removed && !find_table(job.tables, name)) return left.id;
  }
  return std::nullopt;
}

}  // namespace

void check_edits(pg::Connection& connection, state::Store& store, const JobConfig& job,
                 std::span<const TableSpec> tables, Findings& findings) {
  const std::optional<state::SavedJob> saved = store.find_job(job.name);
  if (!saved) return;
  const auto job_store = store.open_job(saved->id, state::Store::Role::guest);
  Sources sources;
  for (const TableSpec& table : tables) {
    const std::optional<std::int64_t> id = saved_table(*saved, job, table);
    if (!id) continue;
    const auto cursor_store = job_store->open_table(*id);
    std::optional<std::int64_t> unlimited;
    try {
      sources.open(table, *cursor_store)->foresee(connection, {Stopwatch::now(), unlimited});
    } catch (const Stopped& stop) {
      findings.error(job, job.written.place, fmt::format("its next poll would stop it: {}", stop.what()),
                     job.tables.size() == 1 && !table.is_match
                         ? stop.hint()
                         : hint_for_one_table(stop.hint(), table.name.text()));
    } catch (const Error&) {
      // Whatever else a poll would meet passes, or has been reported by the checks of the table.
      continue;
    }
  }
}

}  // namespace rowcall
