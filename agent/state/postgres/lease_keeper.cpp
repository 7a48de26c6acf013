#include "agent/state/postgres/lease_keeper.hpp"

#include <fmt/core.h>

#include "agent/runtime/heartbeat.hpp"
#include "agent/runtime/sleep.hpp"
#include "agent/state/postgres/migrate.hpp"
#include "agent/state/postgres/stalled_transactions.hpp"
#include "agent/state/store.hpp"
#include "core/version.hpp"

namespace rowcall::state {
namespace {

using namespace std::chrono_literals;

constexpr Duration renewal_interval = 1s;
constexpr Duration lease_time = 6s;
constexpr Duration lease_time_for_agent = lease_time - 1s;

// A server that has gone silent must leave time to find another.
StateSchema with_short_timeout(StateSchema schema) {
  schema.database.timeout = 2s;
  return schema;
}

}  // namespace

LeaseKeeper::LeaseKeeper(Postgres& engine, bool runs_once)
    : engine_(engine), own_(with_short_timeout(engine.schema())), runs_once_(runs_once) {
  join();
  thread_ = std::jthread([this](const std::stop_token& stop) { keep(stop); });
}

LeaseKeeper::~LeaseKeeper() {
  thread_.request_stop();
  const Heartbeat::BoundedWait for_a_renewal;
  thread_.join();
  if (!lease_->holds()) return;
  lease_->end();
  try {
    own_.execute("DELETE FROM agents WHERE token = ?", lease_->token());
  } catch (const Failure& failure) {
    // The lease runs out by itself.
    log::write(log::Level::debug, {}, failure.what());
  }
}

std::shared_ptr<const Lease> LeaseKeeper::lease() {
  const std::lock_guard lock(mutex_);
  return lease_;
}

void LeaseKeeper::keep(const std::stop_token& stop) {
  const Unavailable lapsed(fmt::format("this agent's lease in {} has run out", engine_.location()),
                           "it takes a new one by itself");
  for (auto next = Stopwatch::now() + renewal_interval; sleep_until(next, stop);) {
    next = Stopwatch::now() + renewal_interval;
    try {
      if (lease_->holds()) renew();
      if (lease_->holds()) continue;
      // Its connections may hang, or lead to a server that has been replaced.
      if (!engine_.is_suspended()) engine_.suspend(lapsed);
      join();
    } catch (const std::exception& failure) {
      if (!lease_->holds()) engine_.suspend(Unavailable(failure.what(), hint_of(failure)));
    }
  }
}

void LeaseKeeper::join() {
  const std::int64_t lapsed_token = lease_ ? lease_->token() : 0;
  // Another release may have migrated the schema while this agent had no lease.
  require_known_format(own_);
  end_stalls(lapsed_token);
  drop_dead_agents(lapsed_token);
  auto lease = std::make_shared<Lease>(Stopwatch::now() + lease_time_for_agent);
  own_.resume(lease);
  own_.execute(
      "INSERT INTO agents (token, name, version, session_name, once, since, expires, format) "
      "VALUES (?, ?, ?, ?, ?, clock_timestamp(), clock_timestamp() + ? * interval '1 ms', "
      "(SELECT number FROM state_format WHERE number = ?)) ON CONFLICT DO NOTHING",
      lease->token(), agent_name(), version(), Postgres::transaction_name(lease->token()), runs_once_,
      lease_time, present_format);
  engine_.resume(lease);
  const std::lock_guard lock(mutex_);
  lease_ = std::move(lease);
}

void LeaseKeeper::renew() {
  const auto asked = Stopwatch::now();
  const auto sees_dead = own_.integer(
      "UPDATE agents SET expires = clock_timestamp() + ? * interval '1 ms' WHERE token = ? AND expires > "
      "clock_timestamp() "
      "RETURNING EXISTS (SELECT FROM agents WHERE expires <= clock_timestamp())",
      lease_time, lease_->token());
  if (!sees_dead) return lease_->end();
  lease_->extend(asked + lease_time_for_agent);
  end_stalls(0);
  if (*sees_dead != 0) drop_dead_agents(0);
}

// A lease must not depend on the right to see or to end other sessions.
void LeaseKeeper::end_stalls(std::int64_t lapsed_token) {
  try {
    end_stalled_transactions(own_, lapsed_token);
    stall_error_.ended({}, "no transaction in the state is stalled any longer");
  } catch (const Unavailable&) {
    throw;
  } catch (const Failure& failure) {
    stall_error_.failed({}, failure.what(), failure.hint());
  }
}

void LeaseKeeper::drop_dead_agents(std::int64_t lapsed_token) {
  own_.execute("DELETE FROM agents WHERE expires <= clock_timestamp() OR token = ?", lapsed_token);
}

}  // namespace rowcall::state
