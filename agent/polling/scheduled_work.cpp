#include "agent/polling/scheduled_work.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/settings/units.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;
using state::JobState;

// A clock that goes back by more than this was wrong before, and ticks are not waited out.
constexpr Duration clock_correction = 3h;

PollSchedule::Settings schedule_of(const JobConfig& job, Stopwatch::time_point first_poll) {
  if (job.schedule) return {std::nullopt, 60s, first_poll};
  return {job.tables.empty() ? std::nullopt : std::optional(job.interval),
          std::min<Duration>(job.interval, 60s), first_poll};
}

}  // namespace

ScheduledWork::ScheduledWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
                             Stopwatch::time_point first_poll)
    : job_(std::move(job)),
      config_(*job_->config),
      record_(std::move(record)),
      schedule_(schedule_of(config_, first_poll)) {}

Wake ScheduledWork::run() {
  if (stopping()) {
    end_run();
    return {};
  }
  state::Health health = record_->health();
  std::optional<Stopwatch::time_point> more_at;
  try {
    if (!row_) take_over(health);
    poll_if_due(health);
    if (schedule_.state() == PollSchedule::State::resting && !stopping()) more_at = between_polls();
  } catch (const state::Superseded&) {
    // A reset, a replay or a refill has saved first; the next poll starts from there. A job that is gone or
    // has another owner is superseded for ever.
    constexpr int most_polls_again = 100;
    if (job_->policies.ends_when_idle && ++times_superseded_ <= most_polls_again) {
      schedule_.put_off(job_->clock(), Duration(0));
    } else {
      schedule_.poll_was_cut_short(job_->clock());
    }
  } catch (const PutOff& reason) {
    put_off(reason);
  } catch (const ServerBehind& behind) {
    schedule_.poll_failed(job_->clock());
    report(JobState::waiting, behind);
  } catch (const std::exception& failure) {
    row_.reset();
    schedule_.poll_failed(job_->clock());
    const bool needs_reset = dynamic_cast<const Stopped*>(&failure) != nullptr;
    if (needs_reset || !stopping()) report(needs_reset ? JobState::stopped : JobState::failing, failure);
  }
  end_run();
  record_->has_caught_up = !schedule_.is_catching_up();
  record_->set_progress(std::nullopt);
  Wake wake = schedule_.next_wake();
  for (const auto& time : {more_at, follow_up_at_}) {
    if (time) wake.after = std::min(*time, wake.after.value_or(*time));
  }
  return wake;
}

void ScheduledWork::take_over(const state::Health& health) {
  // The poll that went before may have saved a page without waking the present sinks.
  job_->wake();
  // An entity's next event would overtake the events that an earlier `debounce` holds.
  if (!config_.debounce) job_->release_timers(state::Destination::debouncing, Time::max(), *this);
  row_ = job_->store->row();
  if (schedule_.state() != PollSchedule::State::starting || row_->catching_up) return;
  if (job_->policies.continues_last_run ? !has_missed_a_poll(health) : record_->has_caught_up)
    schedule_.assume_caught_up();

  // A scheduled job that has its cursors and is well reads nothing before its tick.
  const auto has_cursor = [&](const TableSpec& table) {
    if (table.pattern) return std::ranges::count(job_->store->listed_patterns(), *table.pattern) > 0;
    return job_->store->open_table(job_->saved.id_of(table))->load().progress.has_value();
  };
  if (config_.schedule && job_->policies.defers_work && health.state == JobState::ok && row_->last_tick &&
      *row_->last_tick <= now() + clock_correction && std::ranges::all_of(config_.tables, has_cursor)) {
    schedule_.rest_until(next_tick(*row_->last_tick, row_->timezone));
  }
}

// From cron, downtime shows as a poll that was left out.
bool ScheduledWork::has_missed_a_poll(const state::Health& health) const {
  if (health.state != JobState::ok || !health.caught_up_at) return true;
  const Time last = *health.caught_up_at;
  return now() > (config_.schedule ? next_tick(next_tick(last, row_->timezone), row_->timezone)
                                   : last + 2 * std::max(config_.interval, Duration(30s)));
}

// Jobs that fall due together get the same time, and so share one reading of the open transactions.
std::optional<ScheduledWork::Due> ScheduledWork::take_due(Moment now) {
  const bool requested = requested_.exchange(false);
  const std::optional<Moment> woken = std::exchange(woken_, std::nullopt);
  Due due = last_due_;
  if (schedule_.state() == PollSchedule::State::put_off) {
    // It is the same poll still, but the job's other tables must not fall behind.
    due.time = std::max(due.time, now.steady - config_.interval);
  } else if (schedule_.is_due(now) || is_waiting_for_room()) {
    due = {schedule_.due_since(woken && schedule_.is_due(*woken) ? *woken : now)};
  } else if (requested) {
    due.cause = Due::Cause::notification;
  } else if (follow_up_at_ && now.steady >= *follow_up_at_) {
    due.cause = Due::Cause::follow_up;
  } else {
    return std::nullopt;
  }
  due.time = std::max(due.time, requested_at_.load());
  follow_up_at_.reset();
  return last_due_ = due;
}

void ScheduledWork::poll_if_due(state::Health& health) {
  const Moment began = job_->clock();
  const std::optional<Due> due = take_due(began);
  if (!due) return;
  if (is_waiting_for_room()) {
    // The database is left alone until there is room.
    if (const std::optional<Error> lack = lack_of_room()) return wait_for_room(*lack);
  }
  if (row_->last_tick > began.wall + clock_correction) row_->last_tick.reset();

  const Polled polled = poll(*row_, *due, health);
  if (stopping()) return schedule_.poll_was_cut_short(began);
  if (polled.lack_of_room) return wait_for_room(*polled.lack_of_room);
  save_notes(polled);
  if (job_->is_poll_awaited.exchange(false)) job_->wake({.has_refills = true});
  follow_up_at_ = polled.follow_up_at;
  schedule_.poll_ended(
      job_->clock(), polled.caught_up,
      config_.schedule ? std::optional(next_tick(*row_->last_tick, row_->timezone)) : std::nullopt);

  health.state = JobState::ok;
  health.set_error({});
  health.hint.clear();
  health.last_poll = now();
  if (polled.caught_up) health.caught_up_at = health.last_poll;
  health.poll_time = since(began.steady);
  record_->set_health(health);
  record_->error.ended(job_->subject(), "polling works again");
}

// An idle poll has nothing to note, and so writes nothing.
void ScheduledWork::save_notes(const Polled& polled) {
  const bool has_caught_up = polled.caught_up && row_->catching_up;
  if (polled.timezone == row_->timezone && !has_caught_up && !config_.schedule) return;
  job_->store->append(
      {.timezone = polled.timezone, .last_tick = polled.last_tick, .caught_up = has_caught_up});
  row_ = job_->store->row();
}

Time ScheduledWork::next_tick(Time after, const std::string& server_zone) const {
  return config_.schedule->next(after, config_.timezone.empty() ? server_zone : config_.timezone);
}

std::optional<Error> ScheduledWork::lack_of_room() const {
  const state::Room room = job_->store->room(config_.max_backlog);
  if (room == state::Room::enough) return std::nullopt;
  if (room == state::Room::disk_nearly_full) {
    return Error(
        fmt::format("polling waits, since the disk of {} is nearly full", job_->agent_store.location()),
        "make room there; nothing is lost meanwhile");
  }
  return Error(
      fmt::format("polling waits, since the backlog has reached max_backlog ({})",
                  format_size(config_.max_backlog)),
      "`rowcall status` shows which sink is behind, removed or has failed runs; nothing is lost meanwhile");
}

void ScheduledWork::wait_for_room(const Error& lack) {
  schedule_.ran_out_of_room(job_->clock());
  report(JobState::waiting, lack, !schedule_.has_waited_long() || job_->policies.ends_when_idle);
}

void ScheduledWork::put_off(const PutOff& reason) {
  if (!reason.locked_for) return schedule_.put_off(job_->clock(), reason.pause);
  const Duration timeout = config_.database->timeout;
  if (reason.locked_for < timeout) {
    schedule_.put_off(job_->clock(), std::min(reason.pause, config_.interval));
    return report(JobState::waiting, reason, reason.locked_for < 1s);
  }
  schedule_.poll_failed(job_->clock());
  report(JobState::failing,
         Error(fmt::format("{}, for longer than the timeout of {}", reason.what(), format_duration(timeout)),
               reason.hint()));
}

void ScheduledWork::report(JobState state, const std::exception& failure, bool is_quiet) {
  state::Health health = record_->health();
  // A server that is away for a while does not end the need for a reset.
  if (health.state == JobState::stopped && state != JobState::stopped)
    return record_->error.failed(job_->subject(), failure.what(), hint_of(failure));
  health.state = state;
  health.set_error(reason_of(failure));
  health.hint = hint_of(failure);
  if (!is_quiet) record_->error.failed(job_->subject(), health.error, health.hint);
  record_->set_health(std::move(health));
}

bool ScheduledWork::went_well() {
  const state::Health health = record_->health();
  if (is_waiting_for_room()) log::write(log::Level::error, job_->subject(), health.error, health.hint);
  return schedule_.state() == PollSchedule::State::resting;
}

}  // namespace rowcall
