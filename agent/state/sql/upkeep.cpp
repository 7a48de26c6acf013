#include <fmt/core.h>

#include "agent/config/alerts.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/history.hpp"

namespace rowcall::state {
namespace {

// What has been frozen since before a limit, and may go.
struct Expired {
  std::map<std::int64_t, std::string> jobs;   // By id, each as messages name it.
  std::map<std::int64_t, std::string> sinks;  // Of the other jobs.
  bool has_tables = false;
};

// Only `forget` drops undelivered events, and only its home can give a job up: the others may just lack it.
Expired find_expired(Engine& state, Time limit) {
  const std::string has_runs = "(s.position < j.log_end OR EXISTS (SELECT 1 FROM runs WHERE sink = s.id))";
  Expired expired;
  for (auto job =
           state.query("SELECT id, name, (SELECT 1{|::int8} FROM timers WHERE job = j.id LIMIT 1), "
                       "(SELECT count(*) FROM sinks s WHERE job = j.id AND " +
                           has_runs +
                           ") FROM jobs j WHERE removed_at < ? "
                           "AND NOT EXISTS (SELECT 1 FROM job_settings WHERE job = j.id AND listing = ?)",
                       limit, Listing::enabled);
       job.next();) {
    // Nothing reports the alerts of a sink that is no longer to get any.
    if (job.integer(2) + job.integer(3) == 0 || is_alert_job(job.view(1)))
      expired.jobs[job.integer(0)] = fmt::format("job \"{}\"", job.view(1));
  }
  for (auto sink = state.query("SELECT s.id, s.name, j.id, j.name FROM sinks s JOIN jobs j ON j.id = s.job "
                               "WHERE s.removed_at < ? AND NOT " +
                                   has_runs,
                               limit);
       sink.next();) {
    if (!expired.jobs.contains(sink.integer(2)))
      expired.sinks[sink.integer(0)] = fmt::format(R"(sink "{}" of job "{}")", sink.view(1), sink.view(3));
  }
  expired.has_tables = state.integer("SELECT 1 FROM tables WHERE removed_at < ? LIMIT 1", limit).has_value();
  return expired;
}

std::vector<std::string> drop_expired(Engine& state, Time limit) {
  // Dropping holds up all agents, so it is done only when there is something to drop.
  const Expired seen = find_expired(state, limit);
  if (seen.jobs.empty() && seen.sinks.empty() && !seen.has_tables) return {};
  for (const auto& [sink, name] : seen.sinks) drop_history_of(state, sink);
  for (const auto& [job, name] : seen.jobs) {
    for (const std::int64_t sink : state.integers("SELECT id FROM sinks WHERE job = ?", job))
      drop_history_of(state, sink);
  }
  Transaction transaction(state, all_jobs);
  const Expired expired = find_expired(state, limit);
  std::vector<std::string> dropped;
  for (const auto& [job, name] : expired.jobs) {
    state.execute("DELETE FROM jobs WHERE id = ?", job);
    dropped.push_back(name);
  }
  for (const auto& [sink, name] : expired.sinks) {
    forget_sink(state, sink);
    dropped.push_back(name);
  }
  state.execute("DELETE FROM tables WHERE removed_at < ?", limit);
  transaction.commit();
  return dropped;
}

}  // namespace

std::vector<std::string> Upkeep::drop_older_than(Time limit) {
  std::vector<std::string> dropped = drop_expired(state_, limit);
  expire_history(state_, limit);
  Transaction transaction(state_, no_job);
  state_.execute("DELETE FROM former_names WHERE job IS NULL AND time < ?", limit);
  state_.execute("DELETE FROM idempotency_keys WHERE time < ?", limit);
  state_.execute("DELETE FROM writes WHERE time < ?", limit);
  state_.execute("DELETE FROM cause_rows WHERE time < ?", limit);
  transaction.commit();
  return dropped;
}

bool Upkeep::has_room() {
  return !state_.disk().is_nearly_full(0);
}

void Upkeep::verify() {
  state_.verify();
}

void Upkeep::give_space_back() {
  state_.disk().give_space_back();
}

void Upkeep::flush() {
  state_.sync();
}

}  // namespace rowcall::state
