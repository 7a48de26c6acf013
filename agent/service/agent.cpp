#include "agent/service/agent.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "agent/config/alerts.hpp"
#include "agent/delivery/sink_worker.hpp"
#include "agent/mirrors/configured_sources.hpp"
#include "agent/polling/poll_work.hpp"
#include "agent/polling/tick_work.hpp"
#include "agent/polling/timer_work.hpp"
#include "agent/rules/rule_watch.hpp"

namespace rowcall {
namespace {

constexpr Duration sharing_interval{350};

// Each job that waits for its receiver has a thread, and some descriptors.
WorkerPool::Limits delivery_threads() {
  constexpr std::size_t most = 256;
  constexpr std::size_t descriptors_of_a_job = 16;
  const auto descriptors = static_cast<std::size_t>(::sysconf(_SC_OPEN_MAX));
  return {.few = 4,
          .most = most,
          .patience = Duration(20),
          .most_with_receivers = std::max(most, descriptors / descriptors_of_a_job)};
}

// For one sink to wake others.
std::function<void()> waker_of(std::vector<std::weak_ptr<Strand>> strands) {
  if (strands.empty()) return {};
  return [strands = std::move(strands)] {
    for (const auto& each : strands) {
      if (const auto other = each.lock()) other->wake();
    }
  };
}

}  // namespace

Agent::Agent(state::Store& store, const Alarm& alarm, Options options)
    : store_(store),
      sharing_(store.ownership().sharing()),
      options_(std::move(options)),
      scheduler_(alarm, options_.policies.ends_when_idle),
      delivery_pool_(scheduler_.add_pool(delivery_threads())) {
  if (options_.policies.ends_when_idle) store_.ownership().take_only_once();
}

const std::shared_ptr<Strand>& Agent::strand(Role role, std::int64_t id) {
  auto& found = strands_[{role, id}];
  if (!found) found = std::make_shared<Strand>(scheduler_);
  return found;
}

void Agent::stop_strand(Role role, std::int64_t id) {
  strand(role, id)->stop();
  stopped_.emplace(role, id);
}

void Agent::apply(std::shared_ptr<const Config> config) {
  const std::int64_t version = store_.outside_version();
  // This is the one step that can fail.
  const state::SavedJobs saved = store_.ownership().take_jobs(*config, options_.only_jobs);
  // The jobs that go on have yet to hear of what commands have done.
  if (!config_) outside_version_ = version;
  has_lost_jobs_ = false;
  const bool is_unedited = config_ && std::ranges::equal(config_->jobs, config->jobs, {}, &JobConfig::edition,
                                                         &JobConfig::edition);
  config_ = std::move(config);
  guarded_tables_ = loops::GuardedTables::of(*config_, saved);
  mirror_jobs_ = std::make_shared<MirrorJobs>(
      *config_, [this](const pg::Database& each) { return databases_.access_to(each); });
  pacers_.renew(*config_, saved);

  // A sink that writes to a database knows the tables of all jobs. And a reload that edits nothing is meant
  // for what the files do not show, such as the system's certificates.
  for (const std::int64_t id : run_taken_jobs(saved)) {
    const Job& job = jobs_.at(id);
    for (const auto& sink : job.config->sinks) {
      if (is_unedited || sink->sink->writes_to() != nullptr) launch_sink(job, sink);
    }
  }
}

// Whether the job, which is taken as `row` says, would gain nothing from a restart.
bool Agent::can_go_on(const Job& job, const state::SavedJob& row) const {
  if (!job.running || !job.running->store->is_held()) return false;
  if (!is_alert_job(job.config->name) && job.running->is_guarded != (guarded_tables_ != nullptr))
    return false;
  if (job.config->database && row.taken_as->database &&
      job.config->database->connection != row.taken_as->database->connection)
    return false;
  return job.config == row.taken_as ||
         (!is_alert_job(job.config->name) && job.config->edition == row.taken_as->edition &&
          job.record->health().state == state::JobState::ok);
}

std::vector<std::int64_t> Agent::run_taken_jobs(const state::SavedJobs& saved) {
  std::map<std::int64_t, Job> earlier = std::exchange(jobs_, {});
  earlier.merge(std::exchange(surplus_, {}));
  std::map<const JobConfig*, const state::SavedJob*> taken;
  std::vector<std::int64_t> going_on;
  for (const auto& [name, row] : saved) {
    const auto job = earlier.find(row.id);
    if (row.taken_as && job != earlier.end() && can_go_on(job->second, row)) {
      jobs_.insert(earlier.extract(job)).position->second.config = row.taken_as;
      going_on.push_back(row.id);
    } else if (row.taken_as) {
      taken[row.taken_as.get()] = &row;
    } else if (row.is_surplus) {
      surplus_[row.id] = job != earlier.end() ? Job{job->second.config, job->second.saved, job->second.record}
                                              : Job{.saved = row};
    }
  }
  for (auto& [id, job] : earlier) halt(job);
  if (sharing_ != nullptr) pacers_.take_shares(*config_, saved);

  std::vector<const state::SavedJob*> starting;
  for (const auto* configured : {&config_->jobs, &config_->alert_jobs}) {
    for (const auto& job : *configured) {
      if (taken.contains(job.get())) starting.push_back(taken.at(job.get()));
    }
  }
  // First polls come in this order, so a job that has kept up does not wait for new ones or for backfills.
  std::stable_partition(starting.begin(), starting.end(),
                        [](const state::SavedJob* row) { return !row->catching_up; });

  const Moment first_poll = Moment::now();
  for (const state::SavedJob* job : starting) {
    const state::SavedJob& row = *job;
    const Job before = earlier.contains(row.id) ? earlier[row.id] : Job();
    const auto record = before.record ? before.record : std::make_shared<JobRecord>(row.health);
    // A reload gives no grace period to a job that was running, and each `run --once` goes on from the one
    // before.
    const bool was_running = before.record && before.config->enabled && before.saved.paused == row.paused;
    if (options_.policies.continues_last_run ? !row.health.grace_began : !was_running)
      record->restart_grace_period();
    if (sharing_ != nullptr && !before.record) pacers_.note_last_sends(row, first_poll);
    launch(jobs_[row.id] = {row.taken_as, row, record}, first_poll.steady);
  }
  subscribe_to_wake_on();
  watch_rules(saved);
  return going_on;
}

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
  run_taken_jobs(*saved);
  if (count() != before)
    log::write(log::Level::info, {}, fmt::format("this agent now has {} of {} jobs", count(), job_count()));
}

void Agent::drop_lost_jobs() {
  if (std::exchange(has_lost_jobs_, true)) return;
  log::write(log::Level::warn, {}, "this agent's lease has run out, so it has stopped its jobs",
             "it takes its share again once it reaches the state; runs that were in flight are repeated");
  run_taken_jobs({});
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

std::size_t Agent::job_count() const {
  const std::vector<std::string>& only = options_.only_jobs;
  return std::ranges::count_if(config_->jobs, [&](const auto& job) {
    return only.empty() || std::ranges::count(only, job->name) > 0;
  });
}

bool Agent::has_alerts() const {
  return std::ranges::any_of(jobs_, [](const auto& job) { return is_alert_job(job.second.config->name); });
}

void Agent::watch_rules(const state::SavedJobs& saved) {
  stop_watching_rules();
  std::int64_t count = 0;
  for (const auto& sink : config_->sinks) {
    if (!sink->has_rules_table()) continue;
    std::vector<RuleWatch::User> users;
    bool is_in_use = false;
    for (const auto& job : config_->jobs) {
      if (job->find_sink(sink->name) == nullptr) continue;
      users.push_back({job});
      const auto row = saved.find(job->name);
      if (!job->enabled || row == saved.end() || !jobs_.contains(row->second.id)) continue;
      users.back().sink_id = row->second.sinks.at(sink->name).id;
      is_in_use = true;
    }
    if (!is_in_use) continue;
    const std::shared_ptr<Strand>& watch = strand(Role::rules, count++);
    watch->assign(std::make_shared<RuleWatch>(sink, std::move(users), store_),
                  Lanes::of_sink(delivery_pool_, {}));
    watch->wake();
  }
}

void Agent::stop_watching_rules() {
  for (auto each = strands_.begin(); each != strands_.end() && each->first.first == Role::rules; ++each)
    stop_strand(Role::rules, each->first.second);
}

std::function<void()> Agent::step_waker(const Job& job, const SinkConfig& sink) {
  std::vector<std::weak_ptr<Strand>> strands;
  for (const auto& other : job.config->sinks) {
    // A first step may be waiting for room. In the service it looks again by itself.
    if (other->after == sink.name || (options_.policies.ends_when_idle && sink.after == other->name))
      strands.push_back(strand(Role::sink, job.saved.sinks.at(other->name).id));
  }
  return waker_of(std::move(strands));
}

void Agent::halt(Job& job) {
  stop_strand(Role::polls, job.saved.id);
  stop_strand(Role::timers, job.saved.id);
  for (const auto& [name, sink] : job.saved.sinks) stop_strand(Role::sink, sink.id);
  job.running.reset();
  job.polls.reset();
}

void Agent::launch(Job& job, Stopwatch::time_point first_poll) {
  if (job.saved.paused || !job.config->enabled) return;
  const std::int64_t id = job.saved.id;
  const auto& database = job.config->database;
  job.running.reset(new RunningJob{job.config, job.saved, store_,
                                   store_.open_job(id, state::Store::Role::owner),
                                   database ? databases_.access_to(*database) : nullptr, options_.policies,
                                   // What a sink writes for an alert was caused by no row.
                                   guarded_tables_ && !is_alert_job(job.config->name)});
  job.running->timer_strand = strand(Role::timers, id);
  for (const auto& sink : job.config->sinks)
    job.running->sink_strands.push_back(strand(Role::sink, job.saved.sinks.at(sink->name).id));
  strand(Role::timers, id)
      ->assign(std::make_shared<TimerWork>(job.running, job.record), Lanes::of_sink(delivery_pool_, {}));
  for (const auto& sink : job.config->sinks) launch_sink(job, sink);
  if (job.config->tables.empty()) {
    job.polls = std::make_shared<TickWork>(job.running, job.record, first_poll);
  } else {
    job.polls = std::make_shared<PollWork>(job.running, job.record, first_poll);
  }
  strand(Role::polls, id)->assign(job.polls, databases_.lanes_for(database ? database->name : ""));
  strand(Role::timers, id)->wake();
  strand(Role::polls, id)->wake();
}

void Agent::launch_sink(const Job& job, const std::shared_ptr<const SinkConfig>& sink) {
  const std::int64_t id = job.saved.sinks.at(sink->name).id;
  SinkPeers peers{.pacer = pacers_.of(sink->name), .wake_steps = step_waker(job, *sink), .config = sink};
  if (job.running->is_guarded && sink->sink->writes_to() != nullptr) peers.guarded_tables = guarded_tables_;
  if (sink->is_mirror()) {
    peers.mirror_sources =
        std::make_shared<ConfiguredSources>(mirror_jobs_, *sink->sink->writes_to(), store_);
    mirror_jobs_->set_waker(id, waker_of({strand(Role::sink, id)}));
  }
  const auto make_worker = [running = job.running, id, peers = std::move(peers)] {
    return std::make_shared<SinkWorker>(running, *peers.config, running->store->open_sink(id), peers);
  };
  strand(Role::sink, id)->assign_on_demand(make_worker, Lanes::of_sink(delivery_pool_, sink->name));
  strand(Role::sink, id)->wake();
}

void Agent::subscribe_to_wake_on() {
  std::vector<Databases::Subscriber> subscribers;
  for (const auto& [id, job] : jobs_) {
    if (!job.polls || !job.config->wake_on || !options_.policies.serves) continue;
    subscribers.push_back({job.config, job.polls, strand(Role::polls, id)});
  }
  databases_.subscribe(std::move(subscribers));
}

void Agent::notice_commands() {
  const std::int64_t version = store_.outside_version();
  if (version == outside_version_) return;
  const auto rows = store_.jobs();
  // `rename` or `forget` has taken a job's state away.
  if (std::ranges::any_of(jobs_, [&](const auto& entry) { return !rows.contains(entry.first); }))
    return apply(config_);

  // `reset` ends a stop in the store.
  for (auto& [id, job] : jobs_) {
    if (job.record->health().state != state::JobState::stopped ||
        rows.at(id).command_revision == job.saved.command_revision)
      continue;
    if (const auto saved = store_.find_job(rows.at(id).name)) job.record->set_health(saved->health);
    job.record->restart_grace_period();
  }

  bool relaunched = false;
  for (auto& [id, job] : jobs_) {
    const state::JobRow before = std::exchange<state::JobRow>(job.saved, rows.at(id));
    if (job.saved.command_revision == before.command_revision) {
      // `fire` or a webhook may have added an event or a timer.
      if (job.running && job.saved.ids_given != before.ids_given) job.running->wake();
      continue;
    }
    relaunched = true;
    if (before.paused) job.record->restart_grace_period();
    halt(job);
    launch(job, Stopwatch::now());
    if (job.config->enabled && job.saved.paused != before.paused)
      log::write(log::Level::info, {job.config->name}, job.saved.paused ? "paused" : "resumed");
  }
  if (relaunched) subscribe_to_wake_on();
  outside_version_ = version;
}

void Agent::notice_clock() {
  const Moment now = Moment::now();
  if (const Duration step = now.set_back_since(clock_seen_); step > std::chrono::seconds(1)) {
    store_.ownership().shorten_waits(step);
    // The workers hold the old times in memory.
    for (auto& [id, job] : jobs_) {
      halt(job);
      launch(job, now.steady);
    }
    subscribe_to_wake_on();
  }
  clock_seen_ = now;
}

void Agent::tend() {
  std::erase_if(stopped_, [this](const StrandKey& key) {
    const auto found = strands_.find(key);
    if (found->second->work()) return true;
    if (!found->second->is_idle()) return false;
    strands_.erase(found);
    return true;
  });
  if (guarded_tables_) guarded_tables_->close_spare_connections();
  databases_.tend();
}

void Agent::save_health(bool all) {
  // This keeps an agent with a few jobs prompt, and stays short of the time after which a poll is stale.
  const Duration of_each_job(all ? 0 : sharing_ == nullptr ? 2 : 50);
  const Duration patience = std::min<Duration>(std::ssize(jobs_) * of_each_job, std::chrono::seconds(8));
  std::map<std::int64_t, state::Health> unsaved;
  std::vector<JobRecord*> records;
  for (const auto* jobs : {&jobs_, &surplus_}) {
    for (const auto& [id, job] : *jobs) {
      auto health =
          job.record ? job.record->take_unsaved(jobs == &jobs_ ? patience : Duration(0)) : std::nullopt;
      if (!health) continue;
      unsaved.emplace(id, std::move(*health));
      records.push_back(job.record.get());
    }
  }
  try {
    if (!unsaved.empty()) store_.ownership().save_health(unsaved);
  } catch (const state::Failure&) {
    for (JobRecord* record : records) record->note_not_saved();
    throw;
  }
}

void Agent::wake_alerts() {
  for (const auto& [id, job] : jobs_) {
    if (job.running && is_alert_job(job.config->name)) job.running->wake();
  }
}

bool Agent::is_finished() {
  if (!scheduler_.is_idle()) return false;
  bool finished = true;
  for (const auto& [id, job] : jobs_) {
    if (!job.polls || !job.polls->could_go_on()) continue;
    strand(Role::polls, id)->wake();
    finished = false;
  }
  if (!finished || sharing_ == nullptr || has_lost_jobs_) return finished;
  // An owner may have died, or left the alerts.
  const std::size_t count = jobs_.size();
  shared_ = {};
  share_jobs();
  return has_lost_jobs_ || (jobs_.size() == count && !sharing_->awaits_an_owner());
}

bool Agent::went_well() {
  bool well = !has_lost_jobs_;
  for (const auto& [key, each] : strands_) {
    if (const auto work = each->work()) well = work->went_well() && well;
  }
  return well;
}

void Agent::stop() {
  for (auto& [id, job] : jobs_) halt(job);
  is_stopping_ = true;
  if (sharing_ != nullptr) surplus_.merge(jobs_);
  stop_watching_rules();
  databases_.stop();
}

bool Agent::is_delivering() {
  return std::ranges::any_of(strands_, [](const auto& entry) {
    return entry.first.first == Role::sink && !entry.second->is_idle();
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
