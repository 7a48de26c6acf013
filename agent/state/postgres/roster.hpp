#pragma once

#include <optional>

#include "agent/state/postgres/shares.hpp"
#include "agent/state/sql/engine.hpp"

namespace rowcall::state {

// What an agent says of a job in its configuration. The values are saved.
enum class Offer : std::uint8_t {
  none,  // It only knows the job.
  job,
  alerts,  // These are shared out apart, so that they do not count toward an agent's load.
};

// Who is there, and who has which job, at one moment.
struct Roster {
  struct Job {
    std::int64_t owner = 0;  // Zero once it is released. A dead agent's token stays.
    bool removed = false;
  };

  // The caller holds a transaction.
  static Roster read(Engine& state);

  bool is_free(std::int64_t job) const { return !lease_ends.contains(jobs.at(job).owner); }
  Owners plan() const;

  std::map<std::int64_t, std::int64_t> lease_ends;  // By token. Only whether one changes has a meaning here.
  std::map<std::int64_t, Job> jobs;
  std::map<Offer, Offers> offers;
  std::set<std::int64_t> known_jobs;  // Some agent has them in its configuration.
};

}  // namespace rowcall::state
