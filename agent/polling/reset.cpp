#include "agent/polling/reset.hpp"

#include "agent/pipeline/arrivals.hpp"

namespace rowcall {
namespace {

// A service that polls meanwhile can win the race for the first save, but hardly this often.
constexpr int most_attempts = 50;

ResetOutcome reset_table(state::JobStore& store, pg::Connection& connection, const TableSpec& table,
                         const Start& start, const ResetListener& listener) {
  const std::int64_t id = store.table_id(table.name.text()).value();
  const auto cursor_store = store.open_table(id);
  const bool had_progress = cursor_store->load().progress.has_value();
  Sources sources;
  std::optional<std::int64_t> unlimited;
  PollProgress shown{Stopwatch::now()};
  std::optional<SourceStatus> status;
  ResetOutcome outcome;
  for (int attempt = 1; !status; ++attempt) {
    try {
      const auto source = sources.open(table, *cursor_store);
      for (auto batches = source->reset(connection, {Stopwatch::now(), unlimited}, start);
           std::optional<Batch> batch = batches.next();) {
        outcome.skipped += batch->skipped;
        if (!batch->checkpoint) continue;
        const bool drops_copy = had_progress && table.follows_rows() && batch->checkpoint->edit.forget_copy;
        store.append({.table = id,
                      .checkpoint = &*batch->checkpoint,
                      .quiet = refill_rows(std::move(batch->quiet)),
                      .refills_copy = drops_copy && table.fires_deletes});
        outcome.has_dropped_copy |= drops_copy;
        status = source->status();
        shown.add(*batch, *status);
        listener.show(shown);
      }
      outcome.has_counted_all = source->result().has_counted_skipped;
    } catch (const state::Superseded&) {
      // After the first save, it means that the service has taken over the rest.
      if (attempt == most_attempts) throw;
    }
  }
  outcome.base = base_of(start, *status);
  return outcome;
}

}  // namespace

std::optional<std::string> base_of(const Start& start, const SourceStatus& status) {
  if (start.kind == Start::Kind::value) return start.value;
  return start.kind == Start::Kind::now ? status.base : std::nullopt;
}

std::vector<SourceStatus::Doubt> accept_doubts(state::Store& store, const JobConfig& job) {
  const state::SavedJob saved = store.known_job(job);
  const auto job_store = store.open_job(saved.id, state::Store::Role::guest);
  std::vector<SourceStatus::Doubt> doubts;
  for (const auto& [name, table] : saved.tables) {
    for (int attempt = 1;; ++attempt) try {
        const CursorStore::Saved stored = job_store->open_table(table.id)->load();
        const auto doubt = stored.progress ? SourceStatus::of(*stored.progress).doubt : std::nullopt;
        if (!doubt) break;
        const Checkpoint accepted{without_doubt(*stored.progress), stored.revision, {}, true};
        job_store->append({.table = table.id, .checkpoint = &accepted});
        doubts.push_back(*doubt);
        break;
      } catch (const state::Superseded&) {
        if (attempt == most_attempts) throw;
      }
  }
  if (!doubts.empty()) store.commands().end_reset(saved.id);
  return doubts;
}

void reset_tables(state::Store& store, const JobConfig& job, pg::Connection& connection,
                  std::span<const TableSpec> present, std::span<const TableSpec> chosen, const Start& start,
                  const ResetListener& listener) {
  const state::SavedJob saved = store.commands().begin_reset(job, false);
  const auto job_store = store.open_job(saved.id, state::Store::Role::guest);
  if (has_patterns(job.tables)) job_store->save_listing(job.tables, present);
  // A service restarts the job at the end of a reset, so there is one end for all tables.
  for (const TableSpec& table : chosen) {
    try {
      const ResetOutcome outcome = reset_table(*job_store, connection, table, start, listener);
      // Without the old copy, nothing tells which rows a sink lacks. From the beginning, all fire anyway.
      for (const auto& sink : job.sinks) {
        if (outcome.has_dropped_copy && sink->takes_refills() && start.kind != Start::Kind::beginning)
          job_store->append(
              {.refills = {.sink = saved.sinks.at(sink->name).id, .added = {{table.name.text()}}}});
      }
      listener.done(table, outcome);
    } catch (const Error&) {
      if (&table != chosen.data()) store.commands().end_reset(saved.id);
      throw;
    }
  }
  store.commands().end_reset(saved.id);
}

}  // namespace rowcall
