#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <vector>

#include "agent/pipeline/event_columns.hpp"
#include "agent/pipeline/intake.hpp"
#include "agent/pipeline/late_related.hpp"
#include "agent/runtime/database_access.hpp"
#include "agent/runtime/policies.hpp"
#include "agent/runtime/strand.hpp"
#include "agent/state/store.hpp"

namespace rowcall {

// What a job's polls, timers and deliveries share, for as long as its configuration stands.
struct RunningJob {
  std::shared_ptr<const JobConfig> config;
  state::SavedJob saved;  // As it was registered; only its ids stay true.
  state::Store& agent_store;
  std::unique_ptr<state::JobStore> store;
  std::shared_ptr<DatabaseAccess> database;  // Null for a job with none.
  Policies policies;
  bool is_guarded = false;                // Its polls may meet a write of the agent's.
  mutable std::atomic<int> listings = 0;  // How often its polls have saved other tables than before.
  // It rises when a sink without `latest` may have got a refill, which spares the others from asking.
  mutable std::atomic<int> refill_news = 0;
  mutable std::atomic<bool> is_poll_awaited = false;  // By a refill, so the sinks are woken after the next.
  std::function<Moment()> clock = Moment::now;

  std::vector<std::weak_ptr<Strand>> sink_strands;
  std::weak_ptr<Strand> timer_strand;
  LateRelated late_related;
  mutable EventColumns columns;

  // Wakes the work that has something new to do. With no argument, that is all of it.
  void wake(const state::Appended& appended = {
                .has_logged = true, .has_timers = true, .has_refills = true}) const;
  // Moves on all timers of this kind that are due by then, unless the work is stopped.
  void release_timers(state::Destination kind, Time due_by, const Work& work) const;
  // See EventColumns::update().
  std::vector<std::string> update_columns(Event& event) const {
    return columns.update(event, *config, database.get());
  }
  // For take_in(). It leases a connection of its own, since a poll reads ahead on the one that it has.
  AddRelated related_adder(const Work& work, const Checkpoint* unsaved = nullptr) const;
  // Reads $Related for a run that lacks it, or gives the outcome of one that cannot have it.
  std::optional<Outcome> complete_related(state::Run& run);
  log::Subject subject() const { return {config->name}; }
};

}  // namespace rowcall
