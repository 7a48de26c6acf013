#include "agent/polling/restart.hpp"

#include "cursor/poller.hpp"

namespace rowcall {
namespace {

Progress restart_table(state::JobStore& store, pg::Connection& connection, const TableSpec& table,
                       const Start& start, const RestartListener& listener) {
  // A service that polls meanwhile can win the race for the first save, but hardly this often.
  constexpr int most_attempts = 50;
  const std::int64_t id = store.table_id(table.name.text()).value();
  const auto cursor_store = store.open_table(id);
  ActivityProbe probe;
  PollBudget unlimited;
  PollProgress shown{Stopwatch::now()};
  std::optional<Progress> progress;
  for (int attempt = 1; !progress; ++attempt) {
    try {
      Poller poller(table, *cursor_store);
      for (auto batches = poller.restart({connection, probe, Stopwatch::now(), unlimited}, start);
           const std::optional<Batch> batch = batches.next();) {
        if (!batch->checkpoint) continue;
        if (!batch->changes.empty()) throw std::logic_error("a restart has found changes");
        store.append({.table = id, .checkpoint = &*batch->checkpoint});
        progress = batch->checkpoint->progress;
        shown.add(*batch);
        listener.show(shown);
      }
    } catch (const state::Superseded&) {
      // After the first save, it means that the service has taken over the rest.
      if (attempt == most_attempts) throw;
    }
  }
  return *progress;
}

}  // namespace

std::optional<std::string> base_of(const Start& start, const Progress& progress) {
  if (start.kind == Start::Kind::value) return start.value;
  return start.kind == Start::Kind::now && progress.cursor ? progress.cursor->base : std::nullopt;
}

void restart_tables(state::Store& store, const JobConfig& job, pg::Connection& connection,
                    std::span<const TableSpec> present, std::span<const TableSpec> chosen, const Start& start,
                    const RestartListener& listener) {
  const state::SavedJob saved = store.begin_reset(job, false);
  const auto job_store = store.open_job(saved.id, state::Store::Role::guest);
  if (has_patterns(job.tables)) job_store->save_listing(job.tables, present);
  // A service restarts the job at the end of a reset, so there is one end for all tables.
  for (const TableSpec& table : chosen) {
    try {
      listener.done(table, base_of(start, restart_table(*job_store, connection, table, start, listener)));
    } catch (const Error&) {
      if (&table != chosen.data()) store.end_reset(saved.id);
      throw;
    }
  }
  store.end_reset(saved.id);
}

}  // namespace rowcall
