#include "agent/delivery/outcome_recorder.hpp"

#include <algorithm>
#include <utility>

#include "core/spare_pages.hpp"
#include "sinks/failed_entities.hpp"

namespace rowcall {

OutcomeRecorder::OutcomeRecorder(const RunningJob& job, const SinkConfig& sink, RunQueue& queue,
                                 bool wants_answer)
    : sink_(sink),
      subject_{job.config->name, sink.name},
      queue_(queue),
      wants_answer_(wants_answer),
      puts_tables_off_(sink.latest && !sink.block_on_failure &&
                       (job.config->tables.size() > 1 || has_patterns(job.config->tables))),
      policy_(sink, queue.place().not_before, job.clock(), job.clock().wall.time_since_epoch().count()),
      prober_(queue.place().probing, !job.policies.waits_out_outages) {
  if (sink.block_on_failure) prober_.reset();
  // Which of them was being tried is not saved.
  if (puts_tables_off_) queue.wake_put_off_runs();
}

void OutcomeRecorder::narrow(Outcome& outcome) const {
  if (puts_tables_off_ && outcome.is_of_table) outcome.kind = Outcome::Kind::put_off;
}

void OutcomeRecorder::record_try(Try& ended, std::span<Outcome> outcomes, Moment now) {
  using enum Outcome::Kind;
  if (!outcomes.empty() && outcomes.front().kind == out_of_turn) outcomes = {};
  // A try that did not even reach its first event has found the sink unreachable.
  if (!outcomes.empty() && outcomes.front().kind == not_attempted) outcomes.front().kind = unreachable;
  for (Outcome& outcome : outcomes) narrow(outcome);
  if (std::ranges::any_of(outcomes, &Outcome::pauses_sink)) {
    judge_refusals(ended, outcomes, now);
  } else if (!outcomes.empty()) {
    note_reachable(ended, outcomes, now);
  }
  split_batch(ended, outcomes);

  queue_.end_try(ended.runs);
  for (Message& message : ended.messages) {
    trim_spare(message.body);
    renew_slot(message, message.body);
  }
  SparePages<std::vector<Message>>::give(std::move(ended.messages));

  FailedEntities failed_entities;
  const auto took = std::chrono::duration_cast<Duration>(now.steady - *ended.started);
  std::int64_t answered = 0;
  auto next = ended.runs.begin();
  for (Outcome& outcome : outcomes) {
    const auto run = next++;
    // Behind a failed run of its entity, a run spends no try.
    if (outcome.kind == not_attempted || (outcome.kind == failed && failed_entities.contains(run->event)))
      continue;
    failed_entities.note(run->event, outcome);
    if (!outcome.pauses_sink()) {
      run->duration = took;
      ++answered;
    }
    if (outcome.kind == skipped)
      state::add_attempt(run->attempts, {now.wall, state::Attempt::Outcome::skipped, outcome.reason});
    record(ended.runs, run, std::move(outcome), true, now);
  }
  queue_.put_back(ended.runs);
  if (answered == 0) return;
  queue_.place().pace.note_try(now.wall - took, now.wall, answered,
                               std::chrono::ceil<Duration>(sink_.gap.value_or(Duration(0))));
}

// Where the events are to blame and not an outage, this rewrites their outcomes.
void OutcomeRecorder::judge_refusals(Try& ended, std::span<Outcome> outcomes, Moment now) {
  std::vector<std::pair<state::Run*, Outcome*>> refused;
  Prober::Refusal refusal{.kind = ended.kind, .was_in_pause = policy_.paused_until(now).has_value()};
  auto run = ended.runs.begin();
  for (Outcome& outcome : outcomes) {
    if (outcome.pauses_sink()) {
      // A probe would overtake the event that blocks it.
      if (outcome.kind == Outcome::Kind::unreachable || sink_.block_on_failure) return prober_.reset();
      refused.emplace_back(&*run, &outcome);
      refusal.asks_for_pause |= outcome.retry_after.has_value();
      refusal.names_rate |= outcome.kind == Outcome::Kind::rate_limited;
    }
    ++run;
  }
  refusal.first = refused.front().first->position;
  refusal.last = refused.back().first->position;

  const bool is_known =
      refused.front().first->is_blamed && ended.kind == Prober::Try::in_order && !policy_.in_outage();
  const Prober::Verdict verdict = is_known ? Prober::Verdict::blame : prober_.refused(refusal);
  if (verdict == Prober::Verdict::outage) return;
  for (const auto& [each, outcome] : refused) {
    each->is_blamed = verdict == Prober::Verdict::blame;
    if (each->is_blamed) {
      outcome->kind = Outcome::Kind::failed;
    } else {
      *outcome = Outcome::rejected(outcome->reason);
    }
  }
  end_outage(now);
}

void OutcomeRecorder::note_reachable(const Try& ended, std::span<const Outcome> outcomes, Moment now) {
  if (ended.kind != Prober::Try::in_order) policy_.end_pause();
  // An answer to a try from before the outage proves nothing.
  if (policy_.paused_until(now)) return;
  end_outage(now);
  queue_.forget_scouting();
  if (ended.kind >= Prober::Try::near_probe && outcomes.front().kind == Outcome::Kind::delivered) {
    prober_.probe_got_through(ended.runs.front().position);
  } else if (!splitter_.is_splitting() || prober_.next() != Prober::Try::in_order) {
    prober_.reset();
  }
}

void OutcomeRecorder::end_outage(Moment now) {
  if (!policy_.end_outage(now)) return;
  queue_.place().outage = waiting_tables_.reason();
  queue_.place().not_before.reset();
  outage_.ended(subject_, "reachable again");
}

void OutcomeRecorder::set_aside(RunQueue::List& from, RunQueue::List::iterator run, const Reason& why,
                                Time time) {
  run->due = waiting_tables_.put_off(*run, why, time);
  state::add_attempt(run->attempts, {time, state::Attempt::Outcome::unreachable, why});
  const Reason reason = waiting_tables_.reason();
  table_outage_.failed(subject_,
                       "unreachable: " + reason.pointing_to(state::runs_command(subject_.job, subject_.sink)),
                       "the runs of that table wait, and those of the others go on");
  if (!policy_.in_outage()) queue_.place().outage = reason;
  queue_.keep(from, run);
}

void OutcomeRecorder::end_wait_of_table(const state::Run& run, bool was_delivered) {
  if (!waiting_tables_.note_end(run, was_delivered)) return;
  queue_.wake_put_off_runs();
  if (!policy_.in_outage()) queue_.place().outage = waiting_tables_.reason();
  if (waiting_tables_.empty()) table_outage_.ended(subject_, "no table waits any more");
}

// Events that have failed together go back, to be tried in halves.
void OutcomeRecorder::split_batch(const Try& ended, std::span<Outcome> outcomes) {
  using enum Outcome::Kind;
  const auto is_shared = [](const Outcome& each) {
    return each.kind == rejected || each.kind == failed_together;
  };
  if (std::ranges::count_if(outcomes, is_shared) < 2) return;
  std::vector<std::int64_t> positions;
  auto run = ended.runs.begin();
  for (Outcome& outcome : outcomes) {
    if (is_shared(outcome)) {
      positions.push_back(run->position);
      outcome = Outcome::not_attempted("");
    }
    ++run;
  }
  splitter_.split(positions);
}

void OutcomeRecorder::record(RunQueue::List& from, RunQueue::List::iterator run, Outcome&& outcome,
                             bool was_tried, Moment now) {
  using enum Outcome::Kind;
  if (outcome.pauses_sink()) {
    if (policy_.back_off(outcome.retry_after, now))
      outage_.failed(
          subject_,
          "unreachable: " + outcome.reason.pointing_to(state::runs_command(subject_.job, subject_.sink)),
          "its runs wait, and go on in order once it is back");
    queue_.place().outage = outcome.reason;
    state::add_attempt(run->attempts, {now.wall, state::Attempt::Outcome::unreachable, outcome.reason});
    queue_.place().not_before = policy_.not_before();
    return;
  }
  if (outcome.kind == put_off) return set_aside(from, run, outcome.reason, now.wall);
  end_wait_of_table(*run, outcome.kind == delivered);
  if (run->error != outcome.reason) run->error = std::move(outcome.reason);
  if (outcome.has_failed()) {
    state::add_attempt(run->attempts, {now.wall, state::Attempt::Outcome::failed, run->error});
    policy_.count_failure(*run, outcome.has_failed_for_good(), was_tried, now.wall);
    if (outcome.retry_after) RetryPolicy::put_off(*run, *outcome.retry_after, now.wall);
    failures_.add(*run, now.wall);
    return queue_.keep(from, run);
  }
  if (outcome.kind == delivered) ++run->tries;
  // The words about a batch may quote its other rows, which the history could not recognise.
  if (sink_.batch > 1) state::drop_outside_words(run->attempts);
  const bool has_answer = wants_answer_ && outcome.kind == delivered;
  queue_.finish(from, run, outcome.kind == skipped,
                has_answer ? std::optional(std::move(outcome.answer)) : std::nullopt, now.wall);
}

}  // namespace rowcall
