#pragma once

#include "agent/state/postgres/lease_keeper.hpp"
#include "agent/state/postgres/roster.hpp"
#include "agent/state/sql/backend.hpp"
#include "agent/state/sql/registration.hpp"

namespace rowcall::state {

// The store in PostgreSQL, whose jobs several agents share. A job changes hands only in a transaction for all
// jobs, and only while it has no live owner: no agent takes one away, so each hands over its own surplus.
class SharedStore : public Store, private Ownership, private Sharing {
 public:
  // The schema is in the current format.
  explicit SharedStore(const std::shared_ptr<Postgres>& server)
      : Store(server),
        Ownership(*server, std::make_shared<Lease>(Stopwatch::time_point::min())),
        server_(server) {}

  std::unique_ptr<Store> open_another() override { return std::make_unique<SharedStore>(server_); }
  Sharing* sharing() override { return this; }
  bool is_in_use() override { return !agents().empty(); }
  std::vector<AgentReport> agents() override;
  SavedJobs take_jobs(const Config& config, const std::vector<std::string>& only) override;
  std::int64_t outside_version() override;
  Ownership& ownership() override { return *this; }

 private:
  // What an agent brings to the state.
  struct Enrolment {
    Config config;
    std::vector<std::string> only;
    JobsById jobs;  // Those that it would run. They go by id, so that a `rename` does not split one.
  };

  // The ids of an agent's jobs, and what it should do next.
  struct Share {
    std::set<std::int64_t> kept;
    std::set<std::int64_t> surplus;
    std::set<std::int64_t> to_take;
    std::set<std::int64_t> to_freeze;

    bool operator==(const Share&) const = default;
  };

  enum class Occasion { new_config, new_lease, others_changed };

  bool holds_lease() override { return lease()->holds(); }
  std::optional<SavedJobs> share_jobs() override;
  bool awaits_an_owner() const override { return !unproven_owners_.empty(); }
  void release(const std::vector<std::int64_t>& jobs, bool is_stopping) override;
  void leave() override { keeper_.reset(); }
  Query jobs_of_live_agents() override;

  SavedJobs settle(Enrolment enrolment, Occasion occasion);
  void enrol(Enrolment& enrolment, std::int64_t token);
  Share share_of(const Enrolment& enrolment, const Roster& roster, std::int64_t token,
                 Occasion occasion) const;
  void note_owners(const Roster& roster, Occasion occasion);

  const std::shared_ptr<Postgres> server_;
  std::optional<LeaseKeeper> keeper_;  // A guest has none.
  Stopwatch::time_point enrolled_;
  Enrolment enrolment_;
  Share share_;  // As it was last given to the agent.
  std::int64_t roster_version_ = 0;
  Stopwatch::time_point roster_read_;
  std::map<std::int64_t, std::int64_t>
      unproven_owners_;  // By token, with the end of the lease as first seen.
};

}  // namespace rowcall::state
