#include <fmt/core.h>

#include <algorithm>

#include "agent/config/alerts.hpp"
#include "agent/service/agent.hpp"

// The part of Agent that takes and hands over the jobs of a shared state.
namespace rowcall {
namespace {

constexpr Duration sharing_interval{350};

}  // namespace

void Agent::share_jobs() {
  if (sharing_ == nullptr) return;
  if (!sharing_->holds_lease()) drop_lost_jobs();
  // What is left undone is for the next `run --once`.
  if (options_.policies.ends_when_idle && has_lost_jobs_) return;
  release_jobs();
  if (since(shared_) < sharing_interval) return;
  shared_ = Stopwatch::now();
  const std::optional<state::SavedJobs> saved = sharing_->share_jobs();
  if (!saved) return;

  const auto count = [this] {
    return std::ranges::count_if(jobs_,
                                 [](const auto& job) { return !is_alert_job(job.second.config->name); });
  };
  const auto before = count();
  // A server that has lost commits may have given the jobs other ids.
  if (std::exchange(has_lost_jobs_, false)) guarded_tables_ = loops::GuardedTables::of(*config_, *saved);
  run_taken_jobs(*saved, false);
  if (count() != before)
    log::write(log::Level::info, {}, fmt::format("this agent now has {} of {} jobs", count(), job_count()));
}

void Agent::drop_lost_jobs() {
  if (std::exchange(has_lost_jobs_, true)) return;
  log::write(log::Level::warn, {}, "this agent's lease has run out, so it has stopped its jobs",
             "it takes its share again once it reaches the state; runs that were in flight are repeated");
  run_taken_jobs({}, true);
}

bool Agent::is_idle(const Job& job) const {
  std::vector<StrandKey> keys{{Role::polls, job.saved.id}, {Role::timers, job.saved.id}};
  for (const auto& [name, sink] : job.saved.sinks) keys.emplace_back(Role::sink, sink.id);
  return std::ranges::all_of(keys, [&](const StrandKey& key) {
    const auto found = strands_.find(key);
    return found == strands_.end() || found->second->is_idle();
  });
}

void Agent::release_jobs() {
  std::vector<std::int64_t> ended;
  for (const auto& [id, job] : surplus_) {
    if (is_idle(job)) ended.push_back(id);
  }
  if (ended.empty() || !sharing_->holds_lease()) return;
  save_health();
  sharing_->release(ended, is_stopping_);
  for (const std::int64_t id : ended) surplus_.erase(id);
}

}  // namespace rowcall
