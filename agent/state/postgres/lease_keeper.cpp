#include "agent/state/postgres/lease_keeper.hpp"

#include <fmt/core.h>

#include "agent/state/store.hpp"
#include "core/log.hpp"
#include "core/version.hpp"

namespace rowcall::state {
namespace {

using namespace std::chrono_literals;

constexpr Duration renewal_interval = 1s;
constexpr Duration lease_time = 6s;
constexpr Duration tenure_time = lease_time - 1s;

// A server that has gone silent must leave time to find another.
StateSchema with_short_timeout(StateSchema schema) {
  schema.database.timeout = 2s;
  return schema;
}

}  // namespace

LeaseKeeper::LeaseKeeper(Postgres& engine, bool runs_once)
    : engine_(engine), own_(with_short_timeout(engine.schema())), runs_once_(runs_once) {
  join();
  thread_ = std::thread([this] { keep(); });
}

LeaseKeeper::~LeaseKeeper() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  stop_asked_.notify_one();
  thread_.join();
  if (!tenure_->holds()) return;
  tenure_->end();
  try {
    own_.execute("DELETE FROM agents WHERE token = ?", tenure_->token());
  } catch (const Failure& failure) {
    // The lease runs out by itself.
    log::write(log::Level::debug, {}, failure.what());
  }
}

std::shared_ptr<const Tenure> LeaseKeeper::tenure() {
  const std::lock_guard lock(mutex_);
  return tenure_;
}

void LeaseKeeper::keep() {
  const Unavailable lapsed(fmt::format("this agent's lease in {} has run out", engine_.location()),
                           "it takes a new one by itself");
  for (auto next = Stopwatch::now() + renewal_interval;;) {
    if (std::unique_lock lock(mutex_); stop_asked_.wait_until(lock, next, [this] { return is_stopping_; }))
      return;
    next = Stopwatch::now() + renewal_interval;
    try {
      if (tenure_->holds()) renew();
      if (tenure_->holds()) continue;
      // Its connections may hang, or lead to a server that has been replaced.
      if (!engine_.is_suspended()) engine_.suspend(lapsed);
      join();
    } catch (const std::exception& failure) {
      if (!tenure_->holds()) engine_.suspend(Unavailable(failure.what(), hint_of(failure)));
    }
  }
}

void LeaseKeeper::join() {
  drop_dead_agents(tenure_ ? tenure_->token() : 0);
  auto tenure = std::make_shared<Tenure>(Stopwatch::now() + tenure_time);
  own_.execute(
      "INSERT INTO agents VALUES (?, ?, ?, ?, ?, clock_timestamp(), clock_timestamp() + ? * interval '1 ms') "
      "ON CONFLICT DO NOTHING",
      tenure->token(), agent_name(), version(), Postgres::session_name(), runs_once_, lease_time);
  engine_.resume(tenure);
  const std::lock_guard lock(mutex_);
  tenure_ = std::move(tenure);
}

void LeaseKeeper::renew() {
  const auto asked = Stopwatch::now();
  const auto sees_dead = own_.integer(
      "UPDATE agents SET expires = clock_timestamp() + ? * interval '1 ms' WHERE token = ? AND expires > "
      "clock_timestamp() "
      "RETURNING EXISTS (SELECT FROM agents WHERE expires <= clock_timestamp())",
      lease_time, tenure_->token());
  if (!sees_dead) return tenure_->end();
  tenure_->extend(asked + tenure_time);
  if (*sees_dead != 0) drop_dead_agents(0);
}

// No time-out ends a transaction whose agent froze in the middle of sending, and its locks would hold up the
// next owner, or the deletion. A commit that waits for a standby is spared, or it would show before it is
// safe.
void LeaseKeeper::drop_dead_agents(std::int64_t own_old_token) {
  const std::string dead = " FROM agents WHERE expires <= clock_timestamp() OR token = ?";
  own_.execute(
      "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user "
      "AND pid <> pg_backend_pid() AND wait_event IS DISTINCT FROM 'SyncRep' "
      "AND convert_to(application_name, 'UTF8') = ANY (ARRAY(SELECT session_name" +
          dead + "))",
      own_old_token);
  own_.execute("DELETE" + dead, own_old_token);
}

}  // namespace rowcall::state
