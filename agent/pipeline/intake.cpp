#include "agent/pipeline/intake.hpp"

#include <algorithm>

#include "agent/pipeline/conditions.hpp"
#include "agent/state/jobs.hpp"

namespace rowcall {

using state::TimerKind;

Intake::Intake(state::Sqlite& state, std::int64_t job, const JobConfig& config,
               const std::string& server_zone)
    : state_(state),
      job_(job),
      config_(config),
      timezone_(config.timezone.empty() ? server_zone : config.timezone),
      log_(state, job),
      timers_(state, job) {
  if (!config.due) return;
  if (timezone_.empty()) {
    timezone_ = state::job_row(state, job).timezone;
  } else if (config.debounce) {
    // A debounce may end before the job's first poll has, and then needs the zone.
    state::set_timezone(state, job, timezone_);
  }
}

void Intake::identify(Event& event) {
  if (event.id.number == 0) event.id = log_.new_id();
}

void Intake::add(Event event) {
  const bool is_change = event.source == EventSource::records && !event.entity.empty() && event.fault.empty();
  if (config_.debounce && is_change) {
    debounce(std::move(event));
  } else {
    admit(std::move(event));
  }
}

void Intake::debounce(Event event) {
  std::optional<Event> merged = std::move(event);
  for (state::Timer& earlier : timers_.of_entity(TimerKind::debouncing, *merged)) {
    timers_.remove(earlier.id);
    // Its quiet time was over, and it was only waiting to be moved on.
    if (earlier.event.due <= time_) {
      admit(std::move(earlier.event));
    } else if (merged = merge(config_, std::move(earlier.event), std::move(*merged)); !merged) {
      return;
    }
  }
  identify(*merged);
  merged->due = std::min(time_ + *config_.debounce, merged->time + config_.debounce_max);
  timers_.add(TimerKind::debouncing, *merged);
}

void Intake::admit(Event event) {
  if (event.kind != EventKind::update) event.old_row.clear();
  if (event.kind == EventKind::remove) note_deletion(event);
  const Judgement::Kind verdict = judge(config_, event).kind;
  event.unjudged = verdict == Judgement::Kind::when_failed;
  if (event.unjudged || (verdict == Judgement::Kind::fires && !event.fault.empty())) {
    // It fails at once, where it will be noticed.
    run_now(std::move(event));
  } else if (verdict == Judgement::Kind::fires) {
    schedule(std::move(event));
  } else if (event.source == EventSource::webhook) {
    // Its sender has been given an id to ask about.
    skip(std::move(event), "the job's `when` is false");
  }
}

void Intake::schedule(Event event) {
  identify(event);
  if (config_.replace_pending) cancel_planned(event, "replaced by " + event.id.text());
  Plan plan;
  try {
    plan = planned_time(config_, event, timezone_);
  } catch (const Error& error) {
    event.fault = error.what();
  }
  switch (plan.kind) {
    case Plan::Kind::at_once:
      return log_.append(event);
    case Plan::Kind::later:
      event.due = plan.time;
      timers_.add(TimerKind::planned, event);
      return;
    case Plan::Kind::past:
      return skip(std::move(event), "it was due at " + format_time(plan.time) + ", and if_past is \"skip\"");
    case Plan::Kind::no_date:
      return;
  }
}

void Intake::note_deletion(const Event& event) {
  cancel_planned(event,
                 event.by_filter ? "cancelled: the row left `where`" : "cancelled: the row was deleted");
}

void Intake::cancel_planned(const Event& event, const std::string& why) {
  if (!config_.replace_pending || event.entity.empty()) return;
  for (state::Timer& timer : timers_.of_entity(TimerKind::planned, event)) {
    if (timer.event.due <= time_) continue;
    timers_.remove(timer.id);
    skip(std::move(timer.event), why);
  }
}

void Intake::run_now(Event event) {
  identify(event);
  log_.append(event);
}

void Intake::skip(Event event, std::string why) {
  identify(event);
  skipped_.push_back({.id = event.id, .skipped = true, .reason = std::move(why), .time = time_});
}

bool Intake::release(TimerKind kind, Time due_by) {
  std::vector<state::Timer> due = timers_.due_by(kind, due_by);
  // All go first, since moving one on may look at the others.
  for (const state::Timer& timer : due) timers_.remove(timer.id);
  for (auto& [id, event] : due) {
    event.due = std::min(event.due, time_);
    if (kind == TimerKind::held) {
      add(std::move(event));
    } else if (kind == TimerKind::debouncing) {
      admit(std::move(event));
    } else {
      log_.append(event);
    }
  }
  return !due.empty();
}

void Intake::finish() {
  log_.finish();
  if (skipped_.empty()) return;
  for (const std::int64_t sink : state::sinks_of(state_, job_)) {
    state::Runs runs(state_, sink);
    runs.add_finished(skipped_);
    runs.add_to_tally({.skipped = std::ssize(skipped_)});
  }
}

}  // namespace rowcall
