#include "agent/delivery/sink_worker.hpp"

#include <algorithm>
#include <utility>

#include "sinks/failed_entities.hpp"

namespace rowcall {
namespace {

constexpr std::size_t most_bytes_per_try = std::size_t{4} << 20;
// With room for another try, this is how long a new event may wait to be noticed.
constexpr Duration collect_patience{10};
constexpr Duration room_check = std::chrono::seconds(1);
constexpr Duration channel_lifetime = std::chrono::minutes(1);

}  // namespace

SinkWorker::SinkWorker(std::shared_ptr<RunningJob> job, const SinkConfig& sink,
                       std::unique_ptr<state::SinkStore> store)
    : job_(std::move(job)),
      sink_(sink),
      subject_{job_->config->name, sink.name},
      store_(std::move(store)),
      traits_(sink.sink->traits()),
      host_(*job_, *store_),
      builder_(*job_, sink) {
  // Within one try, such a sink would go on past an event that fails.
  if (sink.block_on_failure && (traits_.fails_singly || sink.sink->writes_to() != nullptr))
    traits_.events_per_try = 1;
}

Wake SinkWorker::run() {
  if (!queue_ && stopping()) return {};
  try {
    if (!queue_) {
      queue_.emplace(*store_, EntityOrder(sink_.concurrency, traits_.fails_singly));
      policy_.emplace(sink_, queue_->place().not_before, job_->clock(),
                      job_->clock().wall.time_since_epoch().count());
    }
    const Wake wake = deliver();
    last_run_worked_ = true;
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

Wake SinkWorker::deliver() {
  Moment now;
  for (bool moved = true; moved || !tries_.empty();) {
    now = job_->clock();
    if (queue_->has_unsaved_runs() || builder_.asks_the_database()) queue_->save(now.wall, false);
    moved = plan_tries(now);
    // One commit holds both the last outcomes and what is about to run.
    moved |= queue_->save(now.wall, false);
    start_tries();
    if (tries_.empty()) continue;
    collect();
    moved = true;
  }
  const std::optional<Moment> pause = policy_->paused_until(now);
  while (pause && !stopping() && queue_->ready().empty() && queue_->load_logged()) {
  }
  // With nothing to deliver, nothing would ever show that an outage is over.
  if (!stopping() && queue_->ready().empty() && !queue_->order().any_waiting())
    queue_->place().outage.clear();
  queue_->save(now.wall, true);

  if (stopping()) failures_.summarise();
  if (stopping() || now.steady >= channel_used_ + channel_lifetime) channel_.reset();
  Wake wake = pause ? Wake{pause->steady, pause->wall} : Wake{.at = queue_->next_due()};
  if (lacks_room_) wake.after = now.steady + room_check;
  if (channel_)
    wake.after =
        std::min(wake.after.value_or(Stopwatch::time_point::max()), channel_used_ + channel_lifetime);
  return wake;
}

bool SinkWorker::may_start(Moment now) const {
  if (stopping() || policy_->paused_until(now) || (job_->once && policy_->in_outage())) return false;
  return tries_.size() < (policy_->in_outage() ? 1 : sink_.concurrency);
}

// True if any run has moved on.
bool SinkWorker::plan_tries(Moment now) {
  // Another sink's runs may have been what filled the backlog.
  if (std::exchange(lacks_room_, false)) queue_->look_again();
  if (!stopping())
    queue_->load_due(now.wall, traits_.events_per_try * sink_.concurrency, sink_.block_on_failure);
  bool moved = false;
  while (may_start(now)) {
    const auto planned = tries_.try_emplace(++last_ticket_).first;
    moved |= fill(planned->second, now.wall);
    queue_->order().close_try();
    if (!planned->second.runs.empty()) continue;
    tries_.erase(planned);
    break;
  }
  return moved;
}

// True if any run has moved on, into the try or without one.
bool SinkWorker::fill(Try& next_try, Time time) {
  RunQueue::List& ready = queue_->ready();
  std::size_t bytes = 0;
  std::size_t moved = 0;
  // Runs that need no try must not keep the others waiting.
  const std::size_t most_moved = traits_.events_per_try + 1000;

  auto next = ready.begin();
  while (next_try.runs.size() < traits_.events_per_try && bytes < most_bytes_per_try && moved < most_moved &&
         !stopping()) {
    if (next == ready.end()) {
      const auto last = ready.empty() ? ready.end() : std::prev(ready.end());
      if (!queue_->load_logged()) break;
      next = last == ready.end() ? ready.begin() : std::next(last);
      continue;
    }
    const auto run = next++;
    if (sink_.block_on_failure && queue_->first_kept().value_or(INT64_MAX) < run->position) break;
    if (queue_->lacks_room_for(*run, job_->config->max_backlog)) {
      lacks_room_ = true;
      break;
    }
    const EntityOrder::Turn turn = queue_->turn_of(run);
    if (turn == EntityOrder::Turn::after_try) continue;
    if (turn == EntityOrder::Turn::behind_saved_run) {
      run->due.reset();
      queue_->keep(ready, run);
      has_held_runs_back_ = true;
      ++moved;
      continue;
    }
    // A batch shares one outcome, so the last try is made alone: one bad row cannot fail the rest for good.
    const bool alone = sink_.batch > 1 && run->saved && policy_->is_last_try(*run);
    if (alone && !next_try.runs.empty()) break;

    Message message;
    if (std::optional<Outcome> outcome = builder_.build(*run, time, message)) {
      const bool must_wait = outcome->kind == Outcome::Kind::unreachable;
      const bool was_tried = !outcome->for_good;
      // A stop interrupts the recheck, which says nothing about the database.
      if (!must_wait || !stopping()) record(ready, run, std::move(*outcome), was_tried, job_->clock());
      if (must_wait) break;
      ++moved;
      continue;
    }
    queue_->order().join_try(*run);
    queue_->place().running.add(run->position);
    bytes += message.body.size();
    next_try.messages.push_back(std::move(message));
    next_try.runs.splice(next_try.runs.end(), ready, run);
    ++moved;
    if (alone) break;
  }
  return moved > 0;
}

void SinkWorker::start_tries() {
  for (auto& [ticket, planned] : tries_) {
    if (planned.started) continue;
    if (!channel_) channel_ = sink_.sink->open(host_);
    planned.started = job_->clock().steady;
    channel_->start(ticket, planned.messages);
  }
}

void SinkWorker::collect() {
  for (Channel::Finished& finished : channel_->collect(collect_patience))
    record_outcomes(tries_.extract(finished.ticket).mapped(), finished.outcomes);
}

// The runs that get no outcome of their own go back to the queue.
void SinkWorker::record_outcomes(Try& ended, std::span<Outcome> outcomes) {
  using enum Outcome::Kind;
  const Moment now = job_->clock();
  channel_used_ = now.steady;
  // A try that did not even reach its first event has found the sink unreachable.
  if (!outcomes.empty() && outcomes.front().kind == not_attempted) outcomes.front().kind = unreachable;
  if (!outcomes.empty() && std::ranges::count(outcomes, unreachable, &Outcome::kind) == 0 &&
      policy_->end_outage(now)) {
    queue_->place().outage.clear();
    queue_->place().not_before.reset();
    outage_.ended(subject_, "reachable again");
  }
  for (const state::Run& run : ended.runs) {
    queue_->order().leave_try(run);
    queue_->place().running.remove(run.position);
  }

  FailedEntities failed_entities;
  auto next = ended.runs.begin();
  for (Outcome& outcome : outcomes) {
    const auto run = next++;
    // Behind a failed run of its entity, a run spends no try.
    if (outcome.kind == not_attempted ||
        (outcome.kind == failed && !outcome.for_good && failed_entities.contains(run->event)))
      continue;
    failed_entities.note(run->event, outcome);
    if (outcome.kind != unreachable)
      run->duration = std::chrono::duration_cast<Duration>(now.steady - *ended.started);
    record(ended.runs, run, std::move(outcome), true, now);
  }
  queue_->put_back(ended.runs);
}

// Takes the run out of its list, unless the sink was unreachable.
void SinkWorker::record(RunQueue::List& from, RunQueue::List::iterator run, Outcome outcome, bool was_tried,
                        Moment now) {
  using enum Outcome::Kind;
  if (outcome.kind == unreachable) {
    if (policy_->back_off(outcome.retry_after, now))
      outage_.failed(subject_, "unreachable: " + outcome.reason,
                     "its runs wait, and go on in order once it is back");
    queue_->place().outage = redact(outcome.reason);
    queue_->place().not_before = policy_->not_before();
    return;
  }
  run->error = std::move(outcome.reason);
  if (outcome.kind == delivered) ++run->tries;
  if (outcome.kind != failed) return queue_->finish(from, run, outcome.kind == skipped, now.wall);
  policy_->count_failure(*run, outcome.for_good, was_tried, now.wall);
  failures_.add(*run, now.wall);
  queue_->keep(from, run);
}

// Takes back the tries that have not started, and waits for the others. This leaves the store alone.
void SinkWorker::abandon_tries() {
  if (queue_) queue_->order().close_try();
  for (auto each = tries_.begin(); each != tries_.end();) {
    if (!each->second.started) record_outcomes(each->second, {});
    each = each->second.started ? std::next(each) : tries_.erase(each);
  }
  while (!tries_.empty()) collect();
}

bool SinkWorker::went_well() {
  failures_.summarise();
  if (!last_run_worked_ || failures_.has_failed_runs()) return false;
  if ((failures_.has_failed_tries() || has_held_runs_back_) && queue_->order().any_waiting()) return false;
  if (queue_->ready().empty()) return true;
  if (policy_->in_outage()) return false;
  const std::optional<Moment> pause = policy_->paused_until(job_->clock());
  log::write(log::Level::error, subject_,
             pause ? "the receiver has asked for a pause until " + format_time(pause->wall)
                   : "a run that did not succeed is blocking the later ones",
             pause ? "" : "see `rowcall runs`, then `rowcall retry` or `rowcall discard`");
  return false;
}

}  // namespace rowcall
