#include "agent/polling/restart.hpp"

#include "cursor/poller.hpp"

namespace rowcall {

std::optional<std::string> base_of(const Start& start, const Progress& progress) {
  if (start.kind == Start::Kind::value) return start.value;
  return start.kind == Start::Kind::now && progress.cursor ? progress.cursor->base : std::nullopt;
}

std::optional<std::string> restart_table(state::Store& store, const JobConfig& job, const TableSpec& table,
                                         const Start& start,
                                         const std::function<void(const PollProgress&)>& show) {
  // A service that polls meanwhile can win the race for the first save, but hardly this often.
  constexpr int most_attempts = 50;
  const state::SavedJob saved = store.begin_reset(job, false);
  const auto job_store = store.open_job(saved.id, state::Store::Role::guest);
  const auto cursor_store = job_store->open_table(saved.id_of(table));
  pg::Connection connection(*job.database);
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
        job_store->append({.table = saved.id_of(table), .checkpoint = &*batch->checkpoint});
        progress = batch->checkpoint->progress;
        shown.add(*batch);
        show(shown);
      }
    } catch (const state::Superseded&) {
      // After the first save, it means that the service has taken over the rest.
      if (attempt == most_attempts) throw;
    }
  }
  store.end_reset(saved.id);
  return base_of(start, *progress);
}

}  // namespace rowcall
