#include "agent/delivery/lane.hpp"

#include <algorithm>

#include "agent/state/event_codec.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t most_bytes_per_try = std::size_t{4} << 20;
// With room for another try, this is how long a new event may wait to be noticed.
constexpr Duration collect_patience = 10ms;
constexpr Duration channel_lifetime = 60s;

// Equal entities of two tables only wait for each other a little.
std::size_t entity_hash(const state::Run& run) {
  return std::hash<std::string>()(run.event.entity);
}

}  // namespace

Lane::Lane(std::shared_ptr<RunningJob> job, std::size_t index)
    : job_(std::move(job)),
      sink_(*job_->config->sinks[index]),
      sink_id_(job_->ids.sinks[index]),
      subject_{job_->config->name, sink_.name},
      traits_(sink_.sink->traits()),
      host_(*job_, sink_id_),
      preparer_(*job_, sink_) {
  // Within one try, such a sink would go on past an event that fails.
  if (sink_.block_on_failure && (traits_.fails_singly || sink_.sink->writes_to() != nullptr))
    traits_.events_per_try = 1;
}

Wake Lane::run() {
  try {
    if (!queue_ && stopping()) return {};
    if (!queue_) fate_.emplace(subject_, sink_, queue_.emplace(job_->state, job_->ids.job, sink_id_));
    deliver();
    broken_ = false;
    state_error_.ended(subject_, "delivery goes on");
    return next_wake();
  } catch (const state::Superseded&) {
    ground_all();
    return {};
  } catch (const std::exception& failure) {
    // What could not be saved stays in memory, and nothing new starts until it has been.
    ground_all();
    broken_ = true;
    state_error_.failed(subject_, failure.what(), hint_of(failure));
    return job_->once ? Wake() : Wake::in(1s);
  }
}

void Lane::deliver() {
  if (broken_) queue_->save(true);
  while (true) {
    planned_at_ = now();
    const bool moved = plan_tries(planned_at_);
    // One commit holds both the last acknowledgements and what is about to run.
    queue_->save(false);
    start_tries();
    if (flights_.empty() && !moved) break;
    if (!flights_.empty()) collect();
    if (queue_->has_unsaved_fates() || preparer_.asks_the_database()) queue_->save(false);
  }
  // With nothing to deliver, nothing would ever show that an outage is over.
  if (!queue_->has_due_runs(job_->log_end) && !queue_->any_waiting()) queue_->place().outage.clear();
  queue_->save(true);
  if (stopping() || job_->once) fate_->summarise();
}

bool Lane::may_start(Time time) const {
  if (stopping() || fate_->resume_at() > time || (job_->once && fate_->in_outage())) return false;
  return flights_.size() < (fate_->in_outage() ? 1 : sink_.concurrency);
}

// True if any run has moved on.
bool Lane::plan_tries(Time time) {
  bool moved = false;
  if (may_start(time))
    queue_->load_due(time, traits_.events_per_try * sink_.concurrency, sink_.block_on_failure);
  while (may_start(time)) {
    const auto flight = flights_.try_emplace(++last_ticket_).first;
    moved |= fill(flight->second, time);
    if (!flight->second.runs.empty()) continue;
    flights_.erase(flight);
    break;
  }
  return moved;
}

bool Lane::fill(Flight& flight, Time time) {
  RunQueue::List& ready = queue_->ready();
  const bool tracks_entities = sink_.concurrency > 1 || traits_.fails_singly;
  std::unordered_set<std::size_t> aboard;
  std::size_t bytes = 0;
  std::size_t moved = 0;
  // Runs that need no try must not keep the others, or a stop, waiting.
  const std::size_t most_moved = traits_.events_per_try + 1000;

  auto next = ready.begin();
  while (flight.runs.size() < traits_.events_per_try && bytes < most_bytes_per_try && moved < most_moved) {
    if (next == ready.end()) {
      const auto last = ready.empty() ? ready.end() : std::prev(ready.end());
      if (!queue_->load_logged(job_->log_end)) break;
      next = last == ready.end() ? ready.begin() : std::next(last);
      continue;
    }
    const auto run = next++;
    if (sink_.block_on_failure && queue_->first_kept().value_or(INT64_MAX) < run->position) break;
    const bool tracked = tracks_entities && !run->event.entity.empty();
    if (tracked && busy_.contains(entity_hash(*run))) continue;
    if (queue_->waits_behind_another(*run)) {
      run->due.reset();
      queue_->keep(ready, run);
      held_runs_back_ = true;
      ++moved;
      continue;
    }
    // A batch shares one outcome, so the last try is made alone: one bad row cannot fail the rest for good.
    const bool alone = sink_.batch > 1 && run->saved && fate_->is_last_try(*run);
    if (alone && !flight.runs.empty()) break;

    Message message;
    if (std::optional<Refusal> refusal = preparer_.prepare(*run, time, message)) {
      const bool must_wait = refusal->outcome.kind == Outcome::Kind::unreachable;
      if (!must_wait || !stopping())
        fate_->settle(ready, run, std::move(refusal->outcome), refusal->for_good, now());
      if (must_wait) break;
      ++moved;
      continue;
    }
    if (tracked) (traits_.fails_singly ? busy_ : aboard).insert(entity_hash(*run));
    bytes += message.body.size();
    flight.messages.push_back(std::move(message));
    flight.runs.splice(flight.runs.end(), ready, run);
    queue_->place().running.add(run->position);
    ++moved;
    if (alone || stopping()) break;
  }
  busy_.merge(aboard);
  return moved > 0;
}

void Lane::start_tries() {
  for (auto& [ticket, flight] : flights_) {
    if (flight.started) continue;
    if (!channel_) channel_ = sink_.sink->open(host_);
    flight.started = Stopwatch::now();
    channel_->start(ticket, flight.messages);
  }
}

void Lane::collect() {
  for (Channel::Finished& finished : channel_->collect(collect_patience)) {
    auto flight = flights_.extract(finished.ticket);
    land(flight.mapped(), finished.outcomes);
  }
  channel_used_ = Stopwatch::now();
}

void Lane::land(Flight& flight, std::vector<Outcome>& outcomes) {
  const Time time = now();
  const Duration duration = flight.started ? since(*flight.started) : Duration(0);
  if (!outcomes.empty() && outcomes[0].kind == Outcome::Kind::not_attempted)
    outcomes[0].kind = Outcome::Kind::unreachable;
  const auto unreachable = [](const Outcome& outcome) { return outcome.kind == Outcome::Kind::unreachable; };
  if (!outcomes.empty() && std::ranges::none_of(outcomes, unreachable)) fate_->note_reachable();
  for (const state::Run& run : flight.runs) {
    if (!busy_.empty() && !run.event.entity.empty()) busy_.erase(entity_hash(run));
    queue_->place().running.remove(run.position);
  }

  std::unordered_set<std::string> failed_groups;
  auto next = flight.runs.begin();
  for (Outcome& outcome : outcomes) {
    const auto run = next++;
    // It goes back behind its entity's earlier run, and spends no try.
    if (outcome.kind == Outcome::Kind::failed && !outcome.for_good && !run->event.entity.empty() &&
        !failed_groups.insert(state::group_of(run->event)).second) {
      continue;
    }
    if (outcome.kind == Outcome::Kind::not_attempted) continue;
    if (!unreachable(outcome)) run->duration = duration;
    fate_->settle(flight.runs, run, std::move(outcome), false, time);
  }
  queue_->put_back(flight.runs);
}

void Lane::ground_all() {
  std::vector<Outcome> none;
  for (auto flight = flights_.begin(); flight != flights_.end();) {
    if (!flight->second.started) land(flight->second, none);
    flight = flight->second.started ? std::next(flight) : flights_.erase(flight);
  }
  while (!flights_.empty()) collect();
}

Wake Lane::next_wake() {
  if (stopping() || since(channel_used_) >= channel_lifetime) channel_.reset();
  if (job_->once) return {};
  Wake wake{.at = fate_->resume_at() > planned_at_ ? fate_->resume_at() : queue_->next_due()};
  if (channel_) wake.after = channel_used_ + channel_lifetime;
  return wake;
}

bool Lane::went_well() {
  if (broken_ || !queue_ || fate_->failed_runs() > 0) return false;
  if ((fate_->failed_tries() > 0 || held_runs_back_) && queue_->any_waiting()) return false;
  if (!queue_->has_due_runs(job_->log_end)) return true;
  if (fate_->in_outage()) return false;
  const bool asked_to_wait = fate_->resume_at() > now();
  log::write(log::Level::error, subject_,
             asked_to_wait ? "the receiver has asked for a pause until " + format_time(*fate_->resume_at())
                           : "a run that did not succeed is blocking the later ones",
             asked_to_wait ? "" : "see `rowcall runs`, then `rowcall retry` or `rowcall discard`");
  return false;
}

}  // namespace rowcall
