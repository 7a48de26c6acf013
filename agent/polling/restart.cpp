#include "agent/polling/restart.hpp"

#include "agent/state/jobs.hpp"
#include "agent/state/sqlite_cursor_store.hpp"
#include "cursor/poller.hpp"

namespace rowcall {
namespace {

// A service that polls meanwhile can win the race for the first save, but hardly this often.
constexpr int most_attempts = 50;

}  // namespace

std::optional<std::string> restart_table(state::File& state, const JobConfig& job, std::size_t table,
                                         const Start& start,
                                         const std::function<void(const PollProgress&)>& show) {
  state::Transaction registration(state);
  const state::JobIds ids = state::register_job(state, job);
  state::set_catching_up(state, ids.job, true);
  registration.commit();

  state::SqliteCursorStore store(state, ids.tables[table]);
  pg::Connection connection(*job.database);
  ActivityProbe probe;
  PollBudget budget;
  PollProgress shown{Stopwatch::now()};
  std::optional<Progress> saved;
  for (int attempt = 1; !saved; ++attempt) {
    try {
      Poller poller(job.tables[table], store);
      for (auto batches = poller.restart({connection, probe, Stopwatch::now(), budget}, start);
           std::optional<Batch> batch = batches.next();) {
        if (!batch->changes.empty()) throw std::logic_error("a restart has found changes");
        if (!batch->checkpoint) continue;
        state::Transaction transaction(state);
        store.write(*batch->checkpoint);
        transaction.commit();
        if (batch->checkpoint->must_last) state.sync();
        saved = batch->checkpoint->progress;
        shown.rows += std::ssize(batch->checkpoint->edit.put_rows);
        show(shown);
      }
    } catch (const state::Superseded&) {
      // After the first save, it means that the service has taken over the rest.
      if (attempt == most_attempts) throw;
    }
  }

  state::Transaction transaction(state);
  if (state::Health health = state::load_health(state, ids.job); health.state == "stopped") {
    state::save_health(state, ids.job, {.state = "ok", .last_poll = health.last_poll});
  }
  // Again, since a poll that was under way may have caught up with the old cursor.
  state::set_catching_up(state, ids.job, true);
  state::announce_steering(state, ids.job);
  transaction.commit();
  if (start.kind != Start::Kind::now)
    return start.kind == Start::Kind::value ? CursorValue(start.value) : CursorValue();
  return saved->cursor ? saved->cursor->base : CursorValue();
}

}  // namespace rowcall
