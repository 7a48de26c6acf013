#pragma once

#include <thread>

#include "agent/state/lease.hpp"
#include "agent/state/postgres/postgres.hpp"
#include "core/log.hpp"

namespace rowcall::state {

// Keeps this agent's row in `agents`, on a thread and a connection of its own, and clears away dead
// agents and stalled transactions. The server's clock says when a lease ends. For the agent it ends a
// second earlier, counted from before the request, so the two clocks need not agree. While the agent has
// none, its engine is suspended.
class LeaseKeeper {
 public:
  // Throws Failure if it gets no first lease. The engine outlives it.
  LeaseKeeper(Postgres& engine, bool runs_once);
  // Gives the lease up, if the server can be told.
  ~LeaseKeeper();

  // It may have lapsed.
  std::shared_ptr<const Lease> lease();

 private:
  void keep(const std::stop_token& stop);
  void join();
  void renew();
  // The token is zero unless this agent has lost its lease.
  void end_stalls(std::int64_t lapsed_token);
  void drop_dead_agents(std::int64_t lapsed_token);

  Postgres& engine_;
  Postgres own_;
  const bool runs_once_;
  std::mutex mutex_;
  std::shared_ptr<Lease> lease_;  // Only the keeper's thread replaces it.
  log::LastingError stall_error_;
  std::jthread thread_;
};

}  // namespace rowcall::state
