#include "agent/state/health.hpp"

#include "core/settings/secret.hpp"

namespace rowcall::state {

Health load_health(Sqlite& state, std::int64_t job) {
  auto row = state.query(
      "SELECT state, error, hint, last_poll, caught_up_at, poll_time, oldest_since, oldest_pid FROM health "
      "WHERE job = ?",
      job);
  if (!row.next()) return {};
  return {row.text(0),       row.text(1),         row.text(2),
          row.maybe_time(3), row.maybe_time(4),   Duration(row.integer(5)),
          row.maybe_time(6), row.maybe_integer(7)};
}

void save_health(Sqlite& state, std::int64_t job, const Health& health) {
  state.execute("INSERT OR REPLACE INTO health SELECT id, ?, ?, ?, ?, ?, ?, ?, ? FROM jobs WHERE id = ?",
                health.state, redact(health.error), redact(health.hint), health.last_poll,
                health.caught_up_at, health.poll_time, health.oldest_pid, health.oldest_since, job);
}

}  // namespace rowcall::state
