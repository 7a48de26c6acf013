#include "agent/state/sql/backend.hpp"
#include "core/settings/secret.hpp"

namespace rowcall::state {

std::shared_ptr<const Lease> Ownership::lease() {
  const std::lock_guard lock(lease_mutex_);
  return lease_;
}

void Ownership::set_lease(std::shared_ptr<const Lease> lease) {
  const std::lock_guard lock(lease_mutex_);
  lease_ = std::move(lease);
}

void Ownership::save_health(const std::map<std::int64_t, Health>& by_job) {
  const std::int64_t token = lease()->token();
  // In a file, every job waits for the transaction.
  constexpr int jobs_at_once = 500;
  std::optional<Transaction> transaction;
  for (int count = 0; const auto& [job, health] : by_job) {
    if (count++ % jobs_at_once == 0) {
      if (transaction) transaction->commit();
      transaction.emplace(state_, no_job);
    }
    state_.execute(
        "INSERT INTO health SELECT id, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10 FROM jobs "
        "WHERE id = ?11 AND owner = ?12 ON CONFLICT (job) DO UPDATE SET state = ?1, error = ?2, hint = ?3, "
        "last_poll = ?4, caught_up_at = ?5, poll_time = ?6, oldest_pid = ?7, oldest_since = ?8, grace_began "
        "= "
        "?9, "
        "state_since = coalesce(CASE health.state WHEN ?1 THEN health.state_since END, ?10)",
        name_of(health.state),
        health.state == JobState::failing ? Reason(health.error, health.error_in_full).saved()
                                          : redact(health.error),
        health.hint, health.last_poll, health.caught_up_at, health.poll_time, health.oldest_pid,
        health.oldest_since, health.grace_began, now(), job, token);
  }
  if (transaction) transaction->commit();
}

void Ownership::save_broken_rules(const std::map<std::int64_t, std::vector<std::string>>& by_sink) {
  const std::int64_t token = lease()->token();
  Transaction transaction(state_, no_job);
  for (const auto& [sink, faults] : by_sink) {
    Json::Array list;
    for (const std::string& fault : faults) list.emplace_back(redact(fault));
    state_.execute(
        "UPDATE sinks SET broken_rules = nullif(?, '[]') "
        "WHERE id = ? AND (SELECT owner FROM jobs WHERE id = sinks.job) = ?",
        Json(std::move(list)).dump(), sink, token);
  }
  transaction.commit();
}

// A shared state forgets the refusal along with a lease that runs out, so it is saved under each token.
void Ownership::keep_refused_reload(const std::optional<RefusedReload>& refused) {
  const std::int64_t token = lease()->token();
  const auto saving = refused ? std::optional(std::pair(token, *refused)) : std::nullopt;
  if (saving == saved_refusal_) return;
  Transaction transaction(state_, no_job);
  const RefusedReload words = refused.value_or(RefusedReload());
  state_.execute("UPDATE agent_settings SET refused_at = ?, refusal = ?, refusal_hint = ? WHERE agent = ?",
                 refused ? std::optional(words.time) : std::nullopt, redact(words.cause), words.hint, token);
  transaction.commit();
  saved_refusal_ = saving;
}

// Other agents go by the clocks of their own hosts.
void Ownership::shorten_waits(Duration step) {
  Transaction transaction(state_, all_jobs);
  for (const std::int64_t job : state_.integers("SELECT id FROM jobs{| WHERE owner = ?}", lease()->token())) {
    state_.execute(
        "UPDATE runs SET due = due - ? WHERE due IS NOT NULL AND sink IN (SELECT id FROM sinks WHERE job = "
        "?)",
        step, job);
    state_.execute("UPDATE sinks SET not_before = not_before - ?1, last_sent = last_sent - ?1 WHERE job = ?2",
                   step, job);
    state_.execute("UPDATE timers SET due = due - ? WHERE job = ? AND kind = ?", step, job,
                   Destination::debouncing);
  }
  transaction.commit();
}

}  // namespace rowcall::state
