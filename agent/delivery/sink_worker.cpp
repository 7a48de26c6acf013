#include "agent/delivery/sink_worker.hpp"

#include <algorithm>
#include <thread>
#include <utility>

namespace rowcall {
namespace {

constexpr Duration room_check = std::chrono::seconds(1);
constexpr Duration channel_lifetime = std::chrono::minutes(1);
// A worker that goes on this soon does not count as idle.
constexpr Duration short_wait{200};
// With room for another try, this is how long a new event may wait to be noticed.
constexpr Duration collect_patience{10};

// Removed sinks count, so that they can come back whole.
bool has_later_step(const state::SavedJob& job, const std::string& sink, bool that_reads_answer) {
  const std::int64_t id = job.sinks.at(sink).id;
  return std::ranges::any_of(job.sinks, [&](const auto& other) {
    return other.second.first_sink == id && (other.second.reads_answer || !that_reads_answer);
  });
}

RunQueue::Ordered what_is_ordered(const JobConfig& job, const SinkConfig& sink) {
  using enum RunQueue::Ordered;
  if (job.entity.empty()) return entities;
  return follows_changes(job, sink) ? rows : entities_and_rows;
}

template <typename T>
void bring_forward(std::optional<T>& time, T other) {
  time = std::min(time.value_or(other), other);
}

}  // namespace

SinkWorker::SinkWorker(std::shared_ptr<RunningJob> job, const SinkConfig& sink,
                       std::unique_ptr<state::SinkStore> store, SinkPeers peers)
    : job_(std::move(job)),
      sink_(sink),
      subject_{job_->config->name, sink.name},
      store_(std::move(store)),
      peers_(std::move(peers)),
      wants_answer_(has_later_step(job_->saved, sink.name, true)),
      host_(*job_, *store_, peers_.guarded_tables, peers_.mirror_sources.get()),
      builder_(*job_, sink, *store_, wants_answer_) {}

Wake SinkWorker::run() {
  if (!queue_ && stopping()) return {};
  try {
    if (!queue_) load();
    const std::int64_t position = queue_->place().position;
    const Wake wake = queue_->place().paused ? Wake() : deliver();
    last_run_worked_ = true;
    last_run_moved_ = queue_->place().position != position;
    store_error_.ended(subject_, "delivery goes on");
    return wake;
  } catch (const state::Superseded&) {
    abandon_tries();
    return {};
  } catch (const std::exception& failure) {
    abandon_tries();
    last_run_worked_ = false;
    store_error_.failed(subject_, failure.what(), hint_of(failure));
    return {job_->clock().steady + std::chrono::seconds(1)};
  }
}

void SinkWorker::load() {
  const Sink::Traits traits = sink_.sink->traits();
  queue_.emplace(*store_, sink_.name, EntityOrder(sink_.concurrency, traits.fails_singly),
                 RunQueue::Steps{!sink_.after.empty(), has_later_step(job_->saved, sink_.name, false)},
                 what_is_ordered(*job_->config, sink_));
  builder_.look_ahead_in(queue_->ready());
  recorder_.emplace(*job_, sink_, *queue_, wants_answer_);
  planner_.emplace(*this, *job_, sink_, peers_.pacer.get(), builder_, *queue_, *recorder_);
  if (job_->config->tables.empty()) return;
  refiller_.emplace(*this, *job_, sink_, *store_);
  if (sink_.takes_refills()) column_watch_.emplace(*job_, sink_, *store_);
}

Wake SinkWorker::deliver() {
  Moment now;
  for (bool moved = true; moved || !tries_.empty() || refill(now) || sleep_for_rate();) {
    // Before the first try, so that it knows which columns the rows have gone into.
    if (column_watch_ && tries_.empty() && !stopping()) column_watch_->look();
    now = job_->clock();
    if (queue_->has_unsaved_runs() || builder_.asks_the_database()) save(now.wall, false);
    const bool is_turn_over = !stopping() && gives_way();
    moved = !is_turn_over && plan(now);
    // One commit holds both the last outcomes and what is about to run.
    moved |= save(now.wall, false);
    start_tries();
    if (tries_.empty()) turn_.leave();
    if (tries_.empty() && is_turn_over) return {};
    if (tries_.empty()) continue;
    collect();
    moved = true;
  }
  queue_->drop_scouted();
  while (recorder_->policy().paused_until(now) && !stopping() && queue_->ready().empty() &&
         queue_->load_logged(now.wall)) {
  }
  // With nothing to deliver, nothing would ever show that an outage is over.
  if (!stopping() && queue_->ready().empty()) {
    recorder_->prober().reset();
    if (!queue_->order().any_waiting()) queue_->place().outage = {};
  }
  const std::optional<Moment> rate_until = planner_->waits().rate_until;
  save(now.wall, stopping() || !rate_until || rate_until->wall > now.wall + short_wait);

  if (!rate_until) leave_line();
  if (stopping()) recorder_->failures().summarise();
  if (stopping() || now.steady >= channel_used_ + channel_lifetime) channel_.reset();
  return next_wake(now);
}

// False if there is nothing more to do for now.
bool SinkWorker::plan(Moment& now) {
  if (turn_.is_awaited()) return true;
  turn_.take([this] { return stopping(); });
  if (turn_.is_held()) now = job_->clock();
  return planner_->plan(tries_, now);
}

// True if other runs may have become due.
bool SinkWorker::save(Time time, bool everything) {
  const bool has_changed_runs = queue_->save(time, everything);
  if (queue_->take_progress() && peers_.wake_steps) peers_.wake_steps();
  return has_changed_runs;
}

// Adds a page of a refill or a replay to the log, unless the sink has other things to do. False if nothing
// has changed.
bool SinkWorker::refill(Moment now) {
  if (!refiller_ || stopping()) return false;
  const TryPlanner::Waits& waits = planner_->waits();
  const bool is_busy = recorder_->policy().paused_until(now) || waits.rate_until || waits.lacks_room ||
                       (!queue_->ready().empty() && !waits.batch_until);
  return !is_busy && refiller_->add_page();
}

// `run --once` has nothing that would wake the worker later. False if there is no need to sleep.
bool SinkWorker::sleep_for_rate() {
  const std::optional<Moment> rate_until = planner_->waits().rate_until;
  if (!job_->policies.ends_when_idle || !rate_until || stopping()) return false;
  std::this_thread::sleep_until(std::min(rate_until->steady, Stopwatch::now() + short_wait));
  return true;
}

Wake SinkWorker::next_wake(Moment now) const {
  const auto [rate_until, batch_until, lacks_room] = planner_->waits();
  const std::optional<Moment> pause = rate_until ? rate_until : recorder_->policy().paused_until(now);
  Wake wake = pause ? Wake{pause->steady, pause->wall} : Wake{.at = queue_->next_due(now.wall)};
  if (batch_until) bring_forward(wake.at, *batch_until);
  if (lacks_room) bring_forward<Stopwatch::time_point>(wake.after, now.steady + room_check);
  if (refiller_ && !stopping()) {
    // A refill that is due, but waits for other runs, goes on when they have ended.
    const Wake refill = refiller_->wake();
    if (refill.at > now.wall) bring_forward(wake.at, *refill.at);
    if (refill.after > now.steady) bring_forward(wake.after, *refill.after);
    if (const auto look = column_watch_ ? column_watch_->next_look() : std::nullopt)
      bring_forward(wake.after, *look);
  }
  if (channel_) bring_forward<Stopwatch::time_point>(wake.after, channel_used_ + channel_lifetime);
  return wake;
}

void SinkWorker::start_tries() {
  for (auto& [ticket, planned] : tries_) {
    if (planned.started) continue;
    if (!channel_) channel_ = sink_.sink->open(host_);
    // The agent may have been frozen since the store last saw its token.
    if (!job_->store->is_held()) throw state::Superseded();
    planned.started = job_->clock().steady;
    WorkerPool::note_wait_for_receiver();
    channel_->start(ticket, planned.messages);
  }
}

void SinkWorker::collect() {
  Duration patience = collect_patience;
  if (const std::optional<Moment> rate_until = planner_->waits().rate_until)
    patience = std::clamp(rate_until->wall - job_->clock().wall, Duration(1), patience);
  for (Channel::Finished& finished : channel_->collect(patience)) {
    const Moment now = job_->clock();
    channel_used_ = now.steady;
    recorder_->record_try(tries_.extract(finished.ticket).mapped(), finished.outcomes, now);
  }
}

// Takes back the tries that have not started, and waits for the others. This leaves the store alone.
void SinkWorker::abandon_tries() {
  for (auto each = tries_.begin(); each != tries_.end();) {
    if (!each->second.started) planner_->withdraw(each->second);
    each = each->second.started ? std::next(each) : tries_.erase(each);
  }
  while (!tries_.empty()) collect();
  turn_.leave();
  leave_line();
}

void SinkWorker::leave_line() const {
  if (peers_.pacer) peers_.pacer->leave(this);
}

// One with a channel asks for a run that closes it, and one that has had failures counts them for the log.
bool SinkWorker::is_spent() {
  if (refiller_ && (refiller_->wake().after || refiller_->wake().at)) return false;
  return last_run_worked_ && !last_run_moved_ && queue_->ready().empty() && !queue_->order().any_waiting() &&
         !recorder_->failures().has_failed_tries() && !recorder_->failures().has_failed_runs();
}

bool SinkWorker::went_well() {
  if (!planner_) return false;
  FailureLog& failures = recorder_->failures();
  failures.summarise();
  if (!last_run_worked_ || failures.has_failed_runs() || (refiller_ && !refiller_->went_well())) return false;
  if ((failures.has_failed_tries() || planner_->has_held_runs_back()) && queue_->order().any_waiting())
    return false;
  if (recorder_->has_waiting_tables()) return false;
  if (queue_->ready().empty()) return true;
  if (recorder_->policy().in_outage()) return false;
  const std::optional<Moment> pause = recorder_->policy().paused_until(job_->clock());
  log::write(log::Level::error, subject_,
             pause ? "the receiver has asked for a pause until " + format_time(pause->wall)
                   : "a run that did not succeed is blocking the later ones",
             pause ? "" : "see `rowcall runs`, then `rowcall retry` or `rowcall discard`");
  return false;
}

}  // namespace rowcall
