#include "agent/service/agent.hpp"

#include <algorithm>

#include "agent/delivery/lane.hpp"
#include "agent/polling/timer_work.hpp"

namespace rowcall {
namespace {

// While work is waiting for a thread, the pools are asked this often whether theirs are stuck.
constexpr Duration pool_check{20};

}  // namespace

const std::shared_ptr<Strand>& Agent::strand(Role role, std::int64_t id) {
  auto& found = strands_[{role, id}];
  if (!found) found = std::make_shared<Strand>(alarm_, options_.once);
  return found;
}

void Agent::apply(std::shared_ptr<const Config> config) {
  std::map<std::int64_t, Job> jobs;
  state::Transaction transaction(state_);
  for (const auto& job : config->jobs) {
    if (!options_.only_jobs.empty() && std::ranges::count(options_.only_jobs, job->name) == 0) continue;
    const state::JobIds ids = state::register_job(state_, *job);
    if (options_.only_jobs.empty()) state::freeze_others(state_, ids);
    if (!job->enabled) state::set_catching_up(state_, ids.job, true);
    const auto earlier = jobs_.find(ids.job);
    jobs[ids.job] = {job, ids, 0,
                     earlier != jobs_.end()
                         ? earlier->second.record
                         : std::make_shared<JobRecord>(state::load_health(state_, ids.job))};
  }
  if (options_.only_jobs.empty()) state::freeze_jobs_missing_from(state_, *config);
  auto guarded_tables = loops::GuardedTables::of(*config, state_);
  const auto rows = state::all_jobs(state_);
  outside_version_ = state_.outside_version();
  transaction.commit();
  // An agent that crashed may have left events that were committed, but not synced.
  state_.sync();

  for (const auto& [id, job] : jobs_) halt(job);
  config_ = std::move(config);
  guarded_tables_ = std::move(guarded_tables);
  jobs_ = std::move(jobs);
  const auto first_poll = Stopwatch::now();
  for (auto& [id, job] : jobs_) launch(job, rows.at(id), first_poll);
  subscribe_to_wake_on();
}

void Agent::halt(const Job& job) {
  strand(Role::polls, job.ids.job)->stop();
  strand(Role::timers, job.ids.job)->stop();
  for (const std::int64_t sink : job.ids.sinks) strand(Role::lane, sink)->stop();
}

// The log must have been synced since the row was read.
void Agent::launch(Job& job, const state::JobRow& row, Stopwatch::time_point first_poll) {
  job.steering = row.steering;
  job.polls.reset();
  if (row.paused || !job.config->enabled) return;

  const auto& database = job.config->database;
  const std::shared_ptr<RunningJob> running(
      new RunningJob{state_, job.config, job.ids, database ? databases_.access_to(*database) : nullptr,
                     options_.once, guarded_tables_});
  running->log_end = row.log_end;
  std::vector<std::shared_ptr<Strand>> strands;
  for (const std::int64_t sink : job.ids.sinks) strands.push_back(strand(Role::lane, sink));
  running->lanes.assign(strands.begin(), strands.end());
  running->timers = strands.emplace_back(strand(Role::timers, row.id));
  strands.push_back(strand(Role::polls, row.id));

  const std::size_t lanes = job.ids.sinks.size();
  for (std::size_t index = 0; index < lanes; ++index) {
    strands[index]->assign(std::make_shared<Lane>(running, index), delivery_pool_);
  }
  strands[lanes]->assign(std::make_shared<TimerWork>(running), delivery_pool_);
  job.polls = std::make_shared<PollWork>(running, job.record, first_poll);
  strands.back()->assign(job.polls, databases_.pool_for(database ? database->name : ""));
  for (const auto& each : strands) each->wake();
}

void Agent::subscribe_to_wake_on() {
  std::vector<Databases::Subscriber> subscribers;
  for (const auto& [id, job] : jobs_) {
    if (!job.polls || !job.config->wake_on || options_.once) continue;
    subscribers.push_back({job.config, job.polls, strand(Role::polls, id)});
  }
  databases_.subscribe(std::move(subscribers));
}

void Agent::notice_commands() {
  const std::int64_t version = state_.outside_version();
  if (version == outside_version_) return;
  const auto rows = state::all_jobs(state_);
  // `rename` or `forget` has taken a job's state away.
  if (std::ranges::any_of(jobs_, [&](const auto& entry) { return !rows.contains(entry.first); }))
    return apply(config_);

  bool steered = false;
  for (auto& [id, job] : jobs_) {
    const state::JobRow& row = rows.at(id);
    if (row.steering == job.steering) {
      // `fire` or a webhook may have added an event or a timer.
      if (job.polls) strand(Role::timers, id)->wake();
      continue;
    }
    if (!std::exchange(steered, true)) state_.sync();
    const bool was_active = job.polls != nullptr;
    halt(job);
    launch(job, row, Stopwatch::now());
    if (was_active != (job.polls != nullptr))
      log::write(log::Level::info, {job.config->name}, was_active ? "paused" : "resumed");
  }
  if (steered) subscribe_to_wake_on();
  outside_version_ = version;
}

Duration Agent::tend() {
  std::erase_if(strands_, [](const auto& entry) { return !entry.second->work() && entry.second->is_idle(); });
  const auto moment = Stopwatch::now();
  const Time clock = now();
  Duration sleep = longest_sleep;
  for (const auto& [key, each] : strands_) sleep = std::min(sleep, each->tend(moment, clock));
  if (guarded_tables_) guarded_tables_->close_spare_connections();
  const bool polls_wait = databases_.tend();
  return delivery_pool_.tend() || polls_wait ? std::min(sleep, pool_check) : sleep;
}

void Agent::save_health() {
  std::optional<state::Transaction> transaction;
  for (const auto& [id, job] : jobs_) {
    const std::optional<state::Health> health = job.record->take_unsaved();
    if (!health) continue;
    if (!transaction) transaction.emplace(state_);
    state::save_health(state_, id, *health);
  }
  if (transaction) transaction->commit();
}

bool Agent::is_finished() {
  // Work wakes only work of a later role, so looking in the order of roles misses nothing.
  if (!std::ranges::all_of(strands_, [](const auto& entry) { return entry.second->is_idle(); })) return false;
  bool finished = true;
  for (const auto& [id, job] : jobs_) {
    if (!job.polls || !job.polls->could_go_on()) continue;
    job.polls->request_poll();
    strand(Role::polls, id)->wake();
    finished = false;
  }
  return finished;
}

bool Agent::went_well() {
  bool well = true;
  for (const auto& [key, each] : strands_) {
    if (const auto work = each->work()) well = work->went_well() && well;
  }
  return well;
}

void Agent::stop() {
  for (auto& [id, job] : jobs_) {
    halt(job);
    job.polls.reset();
  }
  databases_.stop();
}

bool Agent::is_delivering() {
  return std::ranges::any_of(strands_, [](const auto& entry) {
    return entry.first.first == Role::lane && !entry.second->is_idle();
  });
}

bool Agent::has_stopped() {
  return strands_.empty() && databases_.has_stopped();
}

std::map<std::string, PollProgress> Agent::progress() const {
  std::map<std::string, PollProgress> all;
  for (const auto& [id, job] : jobs_) {
    if (auto progress = job.record->progress()) all.emplace(job.config->name, std::move(*progress));
  }
  return all;
}

}  // namespace rowcall
