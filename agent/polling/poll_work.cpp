#include "agent/polling/poll_work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "agent/polling/timer_work.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;
using state::TimerKind;

constexpr Duration first_pause = 1s;
constexpr Duration longest_pause = 60s;
constexpr Duration room_check = 100ms;
// A clock that goes back by more than this was wrong before, and ticks are not waited out.
constexpr Duration clock_correction = 3h;

}  // namespace

PollWork::PollWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
                   Stopwatch::time_point first_poll)
    : job_(std::move(job)),
      config_(*job_->config),
      record_(std::move(record)),
      // Paced tables take turns at being first, also from one `run --once` to the next.
      first_table_(config_.max_rows_per_poll ? std::random_device()() : 0),
      next_poll_(first_poll) {
  for (std::size_t index = 0; index < config_.tables.size(); ++index)
    tables_.emplace_back(*job_, index, *record_);
}

Wake PollWork::run() {
  if (stopping()) return {};
  state::Health health = record_->health();
  try {
    if (!row_) take_over();
    if (!is_due()) return next_wake();
    poll(health);
  } catch (const state::Superseded&) {
    // A command has moved the cursor; the next poll starts from there.
    record_->has_caught_up = false;
    next_try_ = Stopwatch::now() + longest_sleep;
  } catch (const Stopped& failure) {
    waiting_ = false;
    report(health, "stopped", failure);
  } catch (const std::exception& failure) {
    waiting_ = false;
    if (!stopping()) report(health, "failing", failure);
  }
  record_->set_progress(std::nullopt);
  return next_wake();
}

void PollWork::take_over() {
  // The work that went before may have saved a last page, and told only its own lanes.
  job_->publish();
  // Otherwise an entity's next event would overtake them.
  if (!config_.debounce) release_timers(*job_, TimerKind::debouncing, Time::max(), *this);
  row_ = state::job_row(job_->state, job_->ids.job);
}

bool PollWork::is_due() {
  if (waiting_ && !job_->once) {
    // The database is left alone until there is room.
    const std::optional<Error> lack = lack_of_room();
    if (lack) report(record_->health(), "waiting", *lack);
    return !lack;
  }
  if (requested_.exchange(false)) return true;
  if (job_->once) return !polled_;
  if (next_try_) return Stopwatch::now() >= *next_try_;
  if (config_.schedule) return !next_tick_ || now() >= *next_tick_;
  return !tables_.empty() ? Stopwatch::now() >= next_poll_ : !polled_;
}

Wake PollWork::next_wake() {
  if (job_->once) return {};
  if (next_try_) return {next_try_};
  if (config_.schedule) return {.at = next_tick_};
  return tables_.empty() ? Wake() : Wake{next_poll_};
}

Time PollWork::next_tick(Time after) const {
  return config_.schedule->next(after, config_.timezone.empty() ? row_->timezone : config_.timezone);
}

void PollWork::poll(state::Health& health) {
  const auto began = Stopwatch::now();
  const bool first = !std::exchange(polled_, true);
  if (!waiting_) rows_left_ = config_.max_rows_per_poll;
  waiting_ = false;
  const Time time = now();
  if (row_->last_tick > time + clock_correction) row_->last_tick.reset();
  // A scheduled job that has its cursor and is well reads nothing before its tick.
  if (first && config_.schedule && !job_->once && row_->last_tick && !row_->catching_up &&
      health.state == "ok" && std::ranges::all_of(job_->ids.tables, [&](auto id) {
        return state::has_been_polled(job_->state, id);
      })) {
    next_tick_ = next_tick(*row_->last_tick);
    if (now() < *next_tick_) return;
  }

  // The poll may have failed between a commit and its sync.
  if (health.state == "failing") job_->publish();

  bool caught_up = true;
  if (!tables_.empty()) {
    const DatabaseAccess::Lease connection(*job_->database, DatabaseAccess::Lease::For::poll);
    caught_up = poll_tables(*connection, health);
    if (stopping()) return;
    if (waiting_)
      return report(health, "waiting", lack_of_room().value_or(Error("polling waits for its sinks")));
    finish_poll(caught_up, tables_.front().timezone(), time);
  } else {
    const std::string timezone = zone_without_table();
    if (timezone != row_->timezone) state::set_timezone(job_->state, job_->ids.job, timezone);
    row_->timezone = timezone;
    if (config_.schedule) fire_tick();
    if (job_->once) release_timers(*job_, TimerKind::debouncing, Time::max(), *this);
    finish_poll(true, timezone, time);
  }

  health.state = "ok";
  health.error.clear();
  health.hint.clear();
  health.last_poll = now();
  if (caught_up) health.caught_up_at = health.last_poll;
  health.poll_time = since(began);
  record_->set_health(health);
  record_->error.ended(job_->subject(), "polling works again");
}

std::string PollWork::zone_without_table() {
  if (!job_->database || !config_.timezone.empty() || (!config_.schedule && !config_.due)) return {};
  try {
    return server_timezone(*DatabaseAccess::Lease(*job_->database, DatabaseAccess::Lease::For::poll));
  } catch (const Error&) {
    // The job needs nothing else of the database, so the zone last seen will do.
    if (row_->timezone.empty()) throw;
    return row_->timezone;
  }
}

// True if nothing is left unread. One table's failure does not keep the others from being polled.
bool PollWork::poll_tables(pg::Connection& connection, state::Health& health) {
  const bool on_time = !config_.schedule && !next_try_ && Stopwatch::now() >= next_poll_;
  const auto due = on_time ? std::max(next_poll_, requested_at_.load()) : Stopwatch::now();
  const bool may_import = config_.import_threshold && !is_catching_up(health);
  PollBudget budget{rows_left_};
  const auto may_go_on = [&] {
    // It stays set, or a later table would hide that this one was cut short.
    waiting_ = waiting_ || (!stopping() && lack_of_room());
    return !stopping() && !waiting_;
  };
  bool caught_up = true;
  std::exception_ptr first_failure;
  std::optional<OpenTransaction> oldest;
  // Held events may be left over from a crash, also if the threshold has since been taken out of the job.
  if (!record_->has_caught_up) release_timers(*job_, TimerKind::held, Time::max(), *this);

  for (std::size_t count = 0; count < tables_.size(); ++count) {
    try {
      const auto result = tables_[(first_table_ + count) % tables_.size()].poll(connection, due, budget,
                                                                                may_go_on, may_import);
      caught_up = caught_up && result.caught_up;
      if (const auto& found = result.oldest_transaction; found && (!oldest || found->since < oldest->since))
        oldest = found;
    } catch (const std::exception&) {
      if (!first_failure) first_failure = std::current_exception();
    }
    if (may_import) release_timers(*job_, TimerKind::held, Time::max(), *this);
  }
  rows_left_ = budget.rows;
  if (budget.rows) ++first_table_;
  if (!caught_up || stopping()) record_->has_caught_up = false;
  if (job_->once && !waiting_) release_timers(*job_, TimerKind::debouncing, Time::max(), *this);
  if (first_failure) std::rethrow_exception(first_failure);

  health.oldest_since = oldest ? std::optional(oldest->since) : std::nullopt;
  health.oldest_pid = oldest ? oldest->pid : std::nullopt;
  return caught_up;
}

bool PollWork::is_catching_up(const state::Health& health) const {
  if (row_->catching_up) return true;
  if (!job_->once) return !record_->has_caught_up;
  // From cron, downtime shows as a poll that was left out.
  if (health.state != "ok" || !health.caught_up_at) return true;
  const Time last = *health.caught_up_at;
  return now() > (config_.schedule ? next_tick(next_tick(last))
                                   : last + 2 * std::max(config_.interval, Duration(30s)));
}

// Ticks that were missed become one.
void PollWork::fire_tick() {
  const Time time = now();
  if (!row_->last_tick || next_tick(*row_->last_tick) > time) return;
  Time tick = next_tick(*row_->last_tick);
  while (next_tick(tick) <= time) tick = next_tick(tick);

  state::Transaction transaction(job_->state);
  Intake intake(job_->state, job_->ids.job, config_);
  intake.add({.kind = EventKind::schedule,
              .source = EventSource::schedule,
              .time = time,
              .due = time,
              .origin = std::make_shared<Origin>(),
              .row = Json(Json::Object{{"tick", format_time(tick)}}).dump()});
  intake.finish();
  state::set_last_tick(job_->state, job_->ids.job, tick);
  transaction.commit();
  row_->last_tick = tick;
  job_->publish();
}

void PollWork::finish_poll(bool caught_up, const std::string& timezone, Time began) {
  const std::int64_t id = job_->ids.job;
  if (timezone != row_->timezone) state::set_timezone(job_->state, id, timezone);
  row_->timezone = timezone;
  if (caught_up) {
    if (row_->catching_up) state::set_catching_up(job_->state, id, false);
    row_->catching_up = false;
    record_->has_caught_up = true;
  }
  if (config_.schedule) {
    if (!tables_.empty() || !row_->last_tick) {
      row_->last_tick = began;
      state::set_last_tick(job_->state, id, *row_->last_tick);
    }
    next_tick_ = next_tick(*row_->last_tick);
  }
  if (const auto late = Stopwatch::now() - next_poll_; late >= Duration(0)) {
    next_poll_ += (late / config_.interval + 1) * config_.interval;
  }
  next_try_.reset();
  pause_ = Duration(0);
}

std::optional<Error> PollWork::lack_of_room() const {
  if (job_->state.disk_is_nearly_full()) {
    return Error(
        fmt::format("polling waits, since the disk of {} is nearly full", job_->state.file().string()),
        "make room there; nothing is lost meanwhile");
  }
  if (state::backlog_bytes(job_->state, job_->ids.job) < config_.max_backlog) return std::nullopt;
  return Error(
      fmt::format("polling waits, since the backlog has reached max_backlog ({})",
                  format_size(config_.max_backlog)),
      "`rowcall status` shows which sink is behind, removed or has failed runs; nothing is lost meanwhile");
}

void PollWork::report(state::Health health, const std::string& state, const std::exception& failure) {
  health.state = state;
  health.error = failure.what();
  health.hint = hint_of(failure);
  record_->has_caught_up = false;
  // In a long backfill it is normal for polls to outrun their sinks, so that is only worth a line if it
  // lasts.
  if (!waiting_ || (!job_->once && pause_ >= first_pause)) {
    record_->error.failed(job_->subject(), health.error, health.hint);
  }
  record_->set_health(std::move(health));

  if (waiting_) {
    pause_ += room_check;
    next_try_ = Stopwatch::now() + room_check;
  } else {
    pause_ = std::clamp(2 * pause_, first_pause, longest_pause);
    next_try_ = Stopwatch::now() + (config_.schedule ? pause_ : std::min(pause_, config_.interval));
  }
}

bool PollWork::could_go_on() {
  return waiting_ && !lack_of_room();
}

bool PollWork::went_well() {
  const state::Health health = record_->health();
  if (waiting_) log::write(log::Level::error, job_->subject(), health.error, health.hint);
  return health.state == "ok" && !next_try_;
}

}  // namespace rowcall
