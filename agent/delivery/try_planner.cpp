#include "agent/delivery/try_planner.hpp"

#include <utility>

#include "core/spare_pages.hpp"

namespace rowcall {
namespace {

constexpr std::size_t most_bytes_per_try = std::size_t{4} << 20;
// Runs that need no try must not keep the others waiting.
constexpr std::size_t most_moved_per_try = 1000;
// A page of a backfill is sized to take less, so the receiver has become slower.
constexpr Duration patience_with_backfill{500};

// While a try is being filled, it may have more messages than runs. Those are empty slots.
Message& message_slot(Try& next_try, std::size_t expected) {
  std::vector<Message>& slots = next_try.messages;
  if (slots.empty()) slots = SparePages<std::vector<Message>>::take(expected);
  return slots.size() == next_try.runs.size() ? slots.emplace_back() : slots[next_try.runs.size()];
}

}  // namespace

TryPlanner::TryPlanner(const Work& worker, const RunningJob& job, const SinkConfig& sink, Pacer* pacer,
                       MessageBuilder& builder, RunQueue& queue, OutcomeRecorder& recorder)
    : worker_(worker),
      job_(job),
      sink_(sink),
      pacer_(pacer),
      builder_(builder),
      queue_(queue),
      recorder_(recorder),
      events_per_try_(sink.sink->traits().events_per_try) {
  // Within one try, such a sink would go on past an event that fails.
  if (sink.block_on_failure && (sink.sink->traits().fails_singly || sink.sink->writes_to() != nullptr))
    events_per_try_ = 1;
}

bool TryPlanner::plan(Tries& tries, Moment now) {
  queue_.drop_scouted();
  waits_.batch_until.reset();
  if (waits_.rate_until && now.has_reached(*waits_.rate_until)) waits_.rate_until.reset();
  // Other sinks may have made room, or finished a first step.
  if (std::exchange(waits_.lacks_room, false) || !sink_.after.empty()) queue_.look_again();
  if (!worker_.stopping())
    queue_.load_due(now.wall, events_per_try_ * sink_.concurrency, sink_.block_on_failure);
  if (tries.empty())
    splitter_.forget_before(queue_.ready().empty() ? INT64_MAX : queue_.ready().front().position);

  builder_.begin_tries();
  bool moved = false;
  while (const std::optional<Prober::Try> kind = next_kind(tries, now)) {
    const auto entry = tries.try_emplace(++last_ticket_).first;
    Try& planned = entry->second;
    planned.kind = *kind;
    moved |= planned.kind == Prober::Try::in_order ? fill(planned, now.wall) : fill_probe(planned, now.wall);
    planned.messages.resize(planned.runs.size());
    queue_.order().close_try();
    // A batch is one request or command, whereas other messages were admitted one by one.
    if (sink_.batch > 1 && !planned.runs.empty() && !is_admitted()) withdraw(planned);
    if (!planned.runs.empty()) continue;
    tries.erase(entry);
    break;
  }
  return moved;
}

// Nothing if no try may start now.
std::optional<Prober::Try> TryPlanner::next_kind(const Tries& tries, Moment now) {
  using enum state::Probing::Try;
  const auto kind_if = [](bool may_start, Prober::Try kind) {
    return may_start ? std::optional(kind) : std::nullopt;
  };
  if (worker_.stopping() || waits_.rate_until) return std::nullopt;
  const bool is_paused = policy_.paused_until(now).has_value();
  const bool may_probe = tries.empty() && !(is_paused && policy_.not_before());
  if (prober_.next() != in_order) return kind_if(may_probe, prober_.next());
  if (is_paused) {
    if (!may_probe || !prober_.awaits_newcomer()) return std::nullopt;
    load_all(now.wall);
    return kind_if(prober_.has_newcomer(queue_.ready()), repeat);
  }
  if (!job_.policies.waits_out_outages && policy_.in_outage()) return std::nullopt;
  return kind_if(tries.size() < (policy_.in_outage() || prober_.is_in_doubt() ? 1 : sink_.concurrency),
                 in_order);
}

void TryPlanner::load_all(Time time) {
  while (queue_.load_logged(time)) {
  }
}

// True if any run has moved on without a try.
bool TryPlanner::fill(Try& next_try, Time time) {
  RunQueue::List& ready = queue_.ready();
  // Counting is much cheaper than building the messages anew whenever an event comes.
  if (sink_.batch_wait && !queue_.load_at_least(sink_.batch, time) && !ready.empty()) {
    waits_.batch_until = batch_wait_end(ready.front(), time);
    if (waits_.batch_until) return false;
  }

  if (is_backfill_in_the_way(time)) {
    const bool has_moved = fill_with_live_runs(next_try, time);
    if (has_moved || !next_try.runs.empty() || waits_.rate_until || policy_.in_outage()) return has_moved;
    queue_.order().close_try();
  }

  std::size_t moved = 0;
  bool wants_more = false;
  auto next = ready.begin();
  while (next_try.runs.size() < events_per_try_ && next_try.bytes < most_bytes_per_try &&
         !worker_.stopping()) {
    if (moved >= most_moved_per_try) {
      wants_more = true;
      break;
    }
    if (next == ready.end()) {
      const auto last = ready.empty() ? ready.end() : std::prev(ready.end());
      if (!queue_.load_logged(time)) {
        wants_more = !queue_.is_full();
        break;
      }
      next = last == ready.end() ? ready.begin() : std::next(last);
      continue;
    }
    const Offered offered = offer(next_try, next++, time);
    if (offered == Offered::moved_on) ++moved;
    if (offered == Offered::joined_as_last || offered == Offered::ends_try) break;
  }
  if (wants_more && !next_try.runs.empty()) {
    waits_.batch_until = batch_wait_end(next_try.runs.front(), time);
    if (waits_.batch_until) withdraw(next_try);
  }
  return moved > 0;
}

bool TryPlanner::is_backfill_in_the_way(Time time) {
  const RunQueue::List& ready = queue_.ready();
  if (ready.empty() || !ready.front().event.is_backfill() ||
      time < ready.front().event.time + patience_with_backfill)
    return false;
  // Each of these relies on the first run's going first.
  if (sink_.block_on_failure || policy_.in_outage() || prober_.is_in_doubt() || splitter_.is_splitting())
    return false;
  load_all(time);
  return !ready.back().event.is_backfill();
}

// True if any run has moved on without a try.
bool TryPlanner::fill_with_live_runs(Try& next_try, Time time) {
  RunQueue::List& ready = queue_.ready();
  bool moved = false;
  for (auto next = ready.begin(); next != ready.end() && next_try.runs.size() < events_per_try_ &&
                                  next_try.bytes < most_bytes_per_try;) {
    const auto run = next++;
    if (run->event.is_backfill()) {
      queue_.order().pass_over(*run);
      continue;
    }
    const Offered offered = offer(next_try, run, time);
    moved |= offered == Offered::moved_on;
    if (offered == Offered::joined_as_last || offered == Offered::ends_try) break;
  }
  return moved;
}

// True if anything has changed without a try.
bool TryPlanner::fill_probe(Try& next_try, Time time) {
  load_all(time);
  RunQueue::List& ready = queue_.ready();
  std::vector<RunQueue::List::iterator> candidates = prober_.candidates(ready);
  if (candidates.empty() && next_try.kind != Prober::Try::far_probe && queue_.scout())
    candidates.push_back(std::prev(ready.end()));
  // A repeat is only worth its haste if a probe could follow it. The poll may yet bring one.
  if (next_try.kind == Prober::Try::repeat) {
    if (candidates.empty()) return false;
    queue_.drop_scouted();
    candidates = {ready.begin()};
  }

  bool moved = false;
  for (const auto run : candidates) {
    const Offered offered = offer(next_try, run, time);
    moved |= offered == Offered::moved_on;
    if (offered != Offered::moved_on && offered != Offered::passed_over) break;
  }
  if (moved || !next_try.runs.empty() || waits_.rate_until) return moved;
  // A repeat for a newcomer is no step of the prober's, so it would only be asked for again.
  if (next_try.kind != prober_.next()) return false;
  prober_.start_over();
  return true;
}

TryPlanner::Offered TryPlanner::offer(Try& next_try, RunQueue::List::iterator run, Time time) {
  RunQueue::List& ready = queue_.ready();
  if (sink_.block_on_failure && queue_.first_kept().value_or(INT64_MAX) < run->position)
    return Offered::ends_try;
  if (queue_.lacks_room_for(*run, job_.config->max_backlog)) {
    waits_.lacks_room = true;
    return Offered::ends_try;
  }
  if (run->first_step.is_pending()) {
    queue_.keep(ready, run);
    return Offered::moved_on;
  }
  const EntityOrder::Turn turn = queue_.turn_of(run);
  if (turn == EntityOrder::Turn::after_try) {
    if (run->row_hash != 0) queue_.order().pass_over(*run);
    return Offered::passed_over;
  }
  if (turn == EntityOrder::Turn::behind_saved_run) {
    run->due.reset();
    queue_.keep(ready, run);
    has_held_runs_back_ = true;
    return Offered::moved_on;
  }
  // A batch shares one outcome, so the last try is made alone: one bad row cannot fail the rest for good.
  const bool alone = run->is_blamed || (sink_.batch > 1 && !run->error.empty() && policy_.is_last_try(*run));
  if (!next_try.runs.empty() && (alone || splitter_.separates(next_try.runs.back().position, run->position)))
    return Offered::ends_try;

  Message& message = message_slot(next_try, std::min(events_per_try_, ready.size()));
  if (std::optional<Outcome> outcome = builder_.build(*run, time, message)) {
    renew_slot(message, message.body);
    recorder_.narrow(*outcome);
    const bool must_wait = outcome->pauses_sink();
    const bool was_tried = !outcome->has_failed_for_good();
    // A stop interrupts the recheck, which says nothing about the database.
    if (!must_wait || !worker_.stopping())
      recorder_.record(ready, run, std::move(*outcome), was_tried, job_.clock());
    if (must_wait) prober_.reset();
    return must_wait ? Offered::ends_try : Offered::moved_on;
  }
  // Only now, since a run that is skipped must not use up a turn.
  if (sink_.batch == 1 && !is_admitted()) {
    renew_slot(message, message.body);
    return Offered::ends_try;
  }
  queue_.order().join_try(*run);
  queue_.place().running.add(run->position);
  next_try.bytes += message.body.size();
  next_try.runs.splice(next_try.runs.end(), ready, run);
  return alone ? Offered::joined_as_last : Offered::joined;
}

// Until when a batch that is not full waits for more. Nothing if it goes now.
std::optional<Time> TryPlanner::batch_wait_end(const state::Run& oldest, Time time) const {
  if (!sink_.batch_wait || !job_.policies.defers_work || oldest.tries > 0 || splitter_.is_splitting())
    return std::nullopt;
  // A time that lies ahead shows a clock that was set back.
  const bool is_young =
      oldest.since <= time + std::chrono::seconds(1) && time < oldest.since + *sink_.batch_wait;
  return is_young ? std::optional(oldest.since + *sink_.batch_wait) : std::nullopt;
}

// Takes a turn of the sink's `rate`, if there is one now.
bool TryPlanner::is_admitted() {
  if (pacer_ == nullptr) return true;
  const Moment now = job_.clock();
  waits_.rate_until = pacer_->admit(&worker_, now);
  if (!waits_.rate_until) queue_.place().last_sent = now.wall;
  return !waits_.rate_until;
}

void TryPlanner::withdraw(Try& planned) {
  queue_.order().close_try();
  queue_.end_try(planned.runs);
  planned.messages.clear();
  queue_.put_back(planned.runs);
}

}  // namespace rowcall
