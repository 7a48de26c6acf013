#include "agent/service/agent.hpp"

#include <algorithm>

#include "agent/config/alerts.hpp"
#include "agent/delivery/rule_watch.hpp"
#include "agent/delivery/sink_worker.hpp"
#include "agent/polling/poll_work.hpp"
#include "agent/polling/tick_work.hpp"
#include "agent/polling/timer_work.hpp"
#include "sinks/lua/rules.hpp"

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
  const std::int64_t version = store_.outside_version();
  // This is the one step that can fail.
  const state::SavedJobs saved = store_.take_jobs(*config, options_.only_jobs);
  outside_version_ = version;
  config_ = std::move(config);
  guarded_tables_ = loops::GuardedTables::of(*config_, saved);
  renew_pacers(saved);

  std::map<std::int64_t, Job> earlier = std::exchange(jobs_, {});
  for (auto& [id, job] : earlier) halt(job);
  const auto first_poll = Stopwatch::now();
  std::vector<std::shared_ptr<const JobConfig>> wanted = config_->jobs;
  std::erase_if(wanted, [&](const auto& job) {
    return !options_.only_jobs.empty() && std::ranges::count(options_.only_jobs, job->name) == 0;
  });
  wanted.insert(wanted.end(), config_->alert_jobs.begin(), config_->alert_jobs.end());
  for (const auto& job : wanted) {
    const state::SavedJob& row = saved.at(job->name);
    const auto record =
        earlier.contains(row.id) ? earlier[row.id].record : std::make_shared<JobRecord>(row.health);
    // A reload excuses no job that was running, and each `run --once` goes on from the one before.
    const bool was_running = earlier.contains(row.id) && earlier[row.id].config->enabled;
    if (options_.once ? !row.health.excused_at : !was_running) record->excuse();
    launch(jobs_[row.id] = {job, row, record}, first_poll);
  }
  subscribe_to_wake_on();
  watch_rules(saved);
}

void Agent::watch_rules(const state::SavedJobs& saved) {
  stop_watching_rules();
  std::int64_t count = 0;
  for (const auto& sink : config_->sinks) {
    if (lua::rules_table_of(*sink) == nullptr) continue;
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
    watch->assign(std::make_shared<RuleWatch>(sink, std::move(users), store_), delivery_pool_);
    watch->wake();
  }
}

void Agent::stop_watching_rules() {
  for (const auto& [key, each] : strands_) {
    if (key.first == Role::rules) each->stop();
  }
}

void Agent::renew_pacers(const state::SavedJobs& saved) {
  auto earlier = std::exchange(pacers_, {});
  for (const auto& sink : config_->sinks) {
    if (!sink->gap) continue;
    if (auto kept = earlier.extract(sink->name)) {
      kept.mapped()->set_gap(*sink->gap);
      pacers_.insert(std::move(kept));
      continue;
    }
    std::optional<Time> last_sent;
    for (const auto& [name, job] : saved) {
      if (const auto part = job.sinks.find(sink->name); part != job.sinks.end())
        last_sent = std::max(last_sent, part->second.last_sent);
    }
    pacers_[sink->name] = std::make_shared<Pacer>(*sink->gap, last_sent, Moment::now());
  }
}

std::function<void()> Agent::step_waker(const Job& job, const SinkConfig& sink) {
  std::vector<std::weak_ptr<Strand>> strands;
  for (const auto& other : job.config->sinks) {
    // A first step may be waiting for room. In the service it looks again by itself.
    if (other->after == sink.name || (options_.once && sink.after == other->name))
      strands.push_back(strand(Role::sink, job.saved.sinks.at(other->name).id));
  }
  if (strands.empty()) return {};
  return [this, strands = std::move(strands)] {
    for (const auto& each : strands) {
      if (const auto other = each.lock()) other->wake();
    }
    ++steps_woken_;
  };
}

void Agent::halt(Job& job) {
  strand(Role::polls, job.saved.id)->stop();
  strand(Role::timers, job.saved.id)->stop();
  for (const auto& [name, sink] : job.saved.sinks) strand(Role::sink, sink.id)->stop();
  job.running.reset();
  job.polls.reset();
}

void Agent::launch(Job& job, Stopwatch::time_point first_poll) {
  if (job.saved.paused || !job.config->enabled) return;
  const std::int64_t id = job.saved.id;
  const auto& database = job.config->database;
  job.running.reset(new RunningJob{job.config, job.saved, store_,
                                   store_.open_job(id, state::Store::Role::owner),
                                   database ? databases_.access_to(*database) : nullptr, options_.once,
                                   // What a sink writes for an alert was caused by no row.
                                   is_alert_job(job.config->name) ? nullptr : guarded_tables_});
  job.running->timer_strand = strand(Role::timers, id);
  for (const auto& sink : job.config->sinks) {
    const std::int64_t sink_id = job.saved.sinks.at(sink->name).id;
    job.running->sink_strands.push_back(strand(Role::sink, sink_id));
    SinkPeers peers{sink->gap ? pacers_.at(sink->name) : nullptr, step_waker(job, *sink)};
    strand(Role::sink, sink_id)
        ->assign(std::make_shared<SinkWorker>(job.running, *sink, job.running->store->open_sink(sink_id),
                                              std::move(peers)),
                 delivery_pool_);
  }
  strand(Role::timers, id)->assign(std::make_shared<TimerWork>(job.running, job.record), delivery_pool_);
  if (job.config->tables.empty()) {
    job.polls = std::make_shared<TickWork>(job.running, job.record, first_poll);
  } else {
    job.polls = std::make_shared<PollWork>(job.running, job.record, first_poll);
  }
  strand(Role::polls, id)->assign(job.polls, databases_.pool_for(database ? database->name : ""));
  job.running->wake();
  strand(Role::polls, id)->wake();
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
    job.record->excuse();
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
    if (before.paused) job.record->excuse();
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
    store_.shorten_waits(step);
    // The workers hold the old times in memory.
    for (auto& [id, job] : jobs_) {
      halt(job);
      launch(job, now.steady);
    }
    subscribe_to_wake_on();
  }
  clock_seen_ = now;
}

Duration Agent::tend() {
  std::erase_if(strands_, [](const auto& entry) { return !entry.second->work() && entry.second->is_idle(); });
  const Moment now = Moment::now();
  Duration sleep = longest_sleep;
  for (const auto& [key, each] : strands_) sleep = std::min(sleep, each->tend(now));
  if (guarded_tables_) guarded_tables_->close_spare_connections();
  const bool polls_wait = databases_.tend();
  return delivery_pool_.tend() || polls_wait ? std::min(sleep, pool_check) : sleep;
}

void Agent::save_health() {
  std::map<std::int64_t, state::Health> unsaved;
  for (const auto& [id, job] : jobs_) {
    if (auto health = job.record->take_unsaved()) unsaved.emplace(id, std::move(*health));
  }
  if (!unsaved.empty()) store_.save_health(unsaved);
}

void Agent::wake_alerts() {
  for (const auto& [id, job] : jobs_) {
    if (job.running && is_alert_job(job.config->name)) job.running->wake();
  }
}

bool Agent::is_finished() {
  // Work wakes only work of a later role, so looking in the order of roles misses nothing. The exception is
  // a sink that wakes another; it rings the alarm when it ends, so this is asked again.
  const std::uint64_t steps_woken = steps_woken_;
  if (!std::ranges::all_of(strands_, [](const auto& entry) { return entry.second->is_idle(); })) return false;
  if (steps_woken != steps_woken_) return false;
  bool finished = true;
  for (const auto& [id, job] : jobs_) {
    if (!job.polls || !job.polls->could_go_on()) continue;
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
  for (auto& [id, job] : jobs_) halt(job);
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
