#include "agent/polling/poll_work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "agent/config/reset_hint.hpp"
#include "agent/polling/restart.hpp"
#include "core/pg/name_hints.hpp"

namespace rowcall {
namespace {

// These many top checks share a round trip, and hold their locks until its end.
constexpr std::size_t tops_checked_together = 16;

std::string first_poll_message(const TableSpec& spec, const Progress& progress) {
  const std::optional<std::string> base = base_of(spec.start, progress);
  std::string from = spec.start.kind == Start::Kind::now ? "from now on" : "from its beginning";
  if (base) from = fmt::format("after {} = {}", spec.cursor->name(), *base);
  return fmt::format("first poll: watching {} {}", spec.name.text(), from);
}

}  // namespace

PollWork::PollWork(std::shared_ptr<RunningJob> job, std::shared_ptr<JobRecord> record,
                   Stopwatch::time_point first_poll)
    : ScheduledWork(std::move(job), std::move(record), first_poll),
      // Tables that share a budget take turns at being first, also from one `run --once` to the next.
      first_table_(config_.max_rows_per_poll ? std::random_device()() : 0) {}

PollWork::Polled PollWork::poll(const state::JobRow& row, Due due, state::Health& health) {
  using state::Destination;
  Polled polled{.last_tick = config_.schedule ? std::optional(now()) : std::nullopt};
  if (!ticket_) ticket_.emplace(LockBudget::of_process(), !job_->once, waker());
  const bool is_put_off = schedule().state() == PollSchedule::State::put_off;
  if (!is_waiting_for_room() && !(is_put_off && (job_->once || since(budget_given_) < config_.interval))) {
    budget_ = {config_.max_rows_per_poll};
    budget_given_ = Stopwatch::now();
  }
  // Held events may be left over from a crash, also if the threshold has since been taken out of the job.
  Table* const only = tables_.only();
  if (only != nullptr && !is_put_off) only->arrivals.reset();
  if ((only == nullptr || !only->arrivals) &&
      (schedule().state() != PollSchedule::State::resting || schedule().is_catching_up()))
    job_->release_timers(Destination::held, Time::max(), *this);

  const DatabaseAccess::Lease connection(*job_->database, DatabaseAccess::Lease::For::poll);
  if (tables_.has_patterns()) tables_.refresh(*connection, *read_activity(*connection, due), due.time);
  const std::vector<TableFailure> failures = poll_tables(*connection, due, polled);
  if (job_->once && !polled.lack_of_room) job_->release_timers(Destination::debouncing, Time::max(), *this);
  if (!failures.empty()) throw_unless_gone(failures, *connection);

  std::optional<OpenTransaction> oldest;
  bool all_caught_up = true;
  for (const auto& table : tables_.all()) {
    const Poller::Result& result = table->poller.result();
    const auto& open = result.oldest_transaction;
    if (open && (!oldest || open->since < oldest->since)) oldest = open;
    polled.follow_up_at = std::max(polled.follow_up_at, result.poll_again_at);
    all_caught_up = all_caught_up && result.caught_up;
  }
  health.oldest_since = oldest ? std::optional(oldest->since) : std::nullopt;
  health.oldest_pid = oldest ? oldest->pid : std::nullopt;
  if (stopping() || polled.lack_of_room) return polled;

  if (all_caught_up && failures.empty()) warn_of_unknown_exclusions();
  // After a failure the tables were listed again, so the first may be one that has not been polled.
  if (!tables_.all().empty() && failures.empty()) {
    polled.timezone = tables_.all().front()->poller.shape().timezone;
  } else {
    polled.timezone = config_.timezone.empty() ? row.timezone : config_.timezone;
    if (polled.timezone.empty()) polled.timezone = server_timezone(*connection);
  }
  return polled;
}

// One table's failure does not keep the others from being polled. The failure that counts most comes first.
std::vector<PollWork::TableFailure> PollWork::poll_tables(pg::Connection& connection, Due due,
                                                          Polled& polled) {
  using enum TableFailure::Kind;
  const auto& tables = tables_.all();
  const std::size_t first = first_table_;
  if (budget_.rows) ++first_table_;
  std::vector<TableFailure> failures;
  bool is_unreachable = false;
  for (std::size_t count = 0; count < tables.size() && !is_unreachable && !stopping(); ++count) {
    Table& table = *tables[(first + count) % tables.size()];
    const bool had_budget = budget_.rows != 0;
    bool goes_on_later = false;
    try {
      if (tables_.has_patterns() && count % tops_checked_together == 0)
        check_tops_together(first + count, std::min(tops_checked_together, tables.size() - count), connection,
                            due);
      poll_table(table, connection, due, polled);
    } catch (const TurnAwaited&) {
      // The job must come back when its turn has come, or it would hold up those behind it.
      failures.push_back({turn_awaited, table.spec.name, std::current_exception()});
      goes_on_later = true;
    } catch (const Stopped& stop) {
      const std::string hint =
          tables_.only() != nullptr ? stop.hint() : hint_for_one_table(stop.hint(), table.spec.name.text());
      failures.push_back({stopped, table.spec.name, std::make_exception_ptr(Stopped(stop.what(), hint))});
    } catch (const TableLocked& lock) {
      failures.push_back({locked, table.spec.name, std::current_exception()});
      goes_on_later = lock.locked_for < config_.database->timeout;
    } catch (const std::exception& exception) {
      failures.push_back({failed, table.spec.name, std::current_exception()});
      // Each further table would wait for the same connection.
      const auto* failure = dynamic_cast<const pg::Failure*>(&exception);
      is_unreachable = failure != nullptr && failure->kind() == pg::Failure::Kind::unreachable;
    }
    // The table that has used up the budget comes last in the next poll.
    if (had_budget && budget_.rows == 0) first_table_ = (first + count + 1) % tables.size();
    // A wait must not split an import. But all of the job's tables share its held timers.
    if (goes_on_later && tables_.only() != nullptr && may_import()) continue;
    table.arrivals.reset();
    if (may_import()) job_->release_timers(state::Destination::held, Time::max(), *this);
  }
  std::ranges::stable_sort(failures, {}, &TableFailure::kind);
  return failures;
}

// The polls of these tables then find their results, and need no round trip of their own.
void PollWork::check_tops_together(std::size_t first, std::size_t count, pg::Connection& connection,
                                   Due due) {
  const auto activity = read_activity(connection, due);
  TopDigests& digests = job_->database->probe().top_digests();
  std::vector<const TopCheck*> checks;
  for (std::size_t at = first; at < first + count; ++at) {
    const TopCheck* check = tables_.all()[at % tables_.all().size()]->poller.likely_top_check(*activity);
    if (check != nullptr && !digests.find(*check, due.time)) checks.push_back(check);
  }
  if (checks.size() < 2) return;
  try {
    const pg::Connection::LockTimeout lock_timeout(connection, Duration(2));
    digests.read_together(checks, connection);
  } catch (const pg::Failure& failure) {
    // Each poll now makes its own check, and so finds out which table is locked or gone.
    if (failure.kind() == pg::Failure::Kind::unreachable) throw;
  }
}

// A table that is dropped after it was listed may fail in many ways, so the catalog is asked again.
void PollWork::throw_unless_gone(const std::vector<TableFailure>& failures, pg::Connection& connection) {
  try {
    std::rethrow_exception(failures.front().exception);
  } catch (const TableLocked&) {
    throw;
  } catch (const pg::Failure& failure) {
    if (!tables_.has_patterns() || failure.kind() == pg::Failure::Kind::unreachable) throw;
  } catch (const Error&) {
    if (!tables_.has_patterns()) throw;
  }
  tables_.list(connection);
  for (const TableFailure& failure : failures) {
    if (tables_.contains(failure.table)) std::rethrow_exception(failure.exception);
  }
}

Duration PollWork::sweep_interval(const Table& table) const {
  // From cron, an update must not wait for a later run.
  if (job_->once && table.spec.keeps_copy) return Duration(0);
  return config_.sweep.value_or(table.spec.cursor ? std::chrono::minutes(5) : Duration(0));
}

Duration PollWork::activity_age(Due due) const {
  Duration age{0};
  if (!job_->once && !config_.schedule && due.cause != Due::Cause::follow_up)
    age = job_->database->probe().time_between_readings();
  // Notifications may come at any rate, and each is waited for.
  return due.cause == Due::Cause::notification ? std::max(age, Duration(250)) : age;
}

std::shared_ptr<const ActivityReading> PollWork::read_activity(pg::Connection& connection, Due due) const {
  return job_->database->probe().read_since(due.time - activity_age(due), connection);
}

Poller::Request PollWork::request_for(const Table& table, pg::Connection& connection, Due due) {
  // A job with ticks delivers at no other time. A sweep that has failed is part of the poll, which then fails
  // too.
  const bool defers_sweep = !job_->once && !config_.schedule && !sweep_has_failed_;
  ActivityProbe& probe = job_->database->probe();
  return {connection,
          probe,
          due.time,
          budget_,
          sweep_interval(table),
          job_->guarded_tables != nullptr,
          defers_sweep,
          activity_age(due),
          &*ticket_};
}

// Hands each batch to `take`, until that returns false. Throws TableLocked.
void PollWork::read_batches(Table& table, pg::Connection& connection, Generator<Batch> batches, bool may_wait,
                            const std::function<bool(Batch&)>& take) {
  const std::string name = table.spec.name.text();
  const auto read = [&](const auto& found_free) {
    while (std::optional<Batch> batch = batches.next()) {
      if (batch->checkpoint && !batch->checkpoint->edit.is_empty()) found_free();
      if (!take(*batch)) break;
    }
  };
  try {
    // A `where` may need other tables.
    job_->database->locked_tables().attempt(name, name + '\n' + table.spec.where, connection, may_wait, read);
  } catch (const pg::Failure& failure) {
    if (!table.spec.is_match || failure.kind() == pg::Failure::Kind::unreachable) throw;
    // The server names a table without its schema, if at all.
    throw pg::Failure(failure.kind(), fmt::format("{}: {}", name, failure.what()), failure.sqlstate(),
                      failure.hint());
  }
}

// After each step the safety sweep rests so long that it takes less than a twentieth of the time.
std::optional<Stopwatch::time_point> PollWork::between_polls() {
  constexpr int rest_per_step = 24;
  sweep_has_failed_ = false;
  const auto wants_sweep = [&](const Table& table) {
    return table.poller.wants_sweep(sweep_interval(table));
  };
  // The tables take turns by how long ago each was swept.
  Table* table = nullptr;
  for (const auto& each : tables_.all()) {
    if (wants_sweep(*each) &&
        (table == nullptr || each->poller.progress().sweep.swept < table->poller.progress().sweep.swept))
      table = each.get();
  }
  if (table == nullptr || job_->once || config_.schedule || budget_.rows == 0) return std::nullopt;
  const auto began = Stopwatch::now();
  if (began < next_sweep_step_) return next_sweep_step_;

  sweep_has_failed_ = true;
  const DatabaseAccess::Lease connection(*job_->database, DatabaseAccess::Lease::For::poll);
  PollArrivals arrivals(config_, table->spec, false);
  std::optional<Duration> pause;
  try {
    read_batches(*table, *connection, table->poller.sweep_step(request_for(*table, *connection, {began})),
                 false, [&](Batch& batch) {
                   if (batch.checkpoint) save(*table, batch, arrivals);
                   return !batch.may_stop || (!stopping() && !lack_of_room());
                 });
  } catch (const TurnAwaited& turn) {
    pause = turn.pause;
  } catch (const TableLocked&) {
    // The next poll reports the lock.
    pause = std::chrono::seconds(1);
  } catch (const Error&) {
    throw_unless_gone({{TableFailure::Kind::failed, table->spec.name, std::current_exception()}},
                      *connection);
  }
  sweep_has_failed_ = false;
  if (pause) return Stopwatch::now() + *pause;
  return next_sweep_step_ = Stopwatch::now() + rest_per_step * (Stopwatch::now() - began);
}

void PollWork::poll_table(Table& table, pg::Connection& connection, Due due, Polled& polled) {
  constexpr std::int64_t rows_of_a_drain = 10'000;
  const Time began = now();
  PollProgress progress{Stopwatch::now()};
  if (!table.arrivals) table.arrivals.emplace(config_, table.spec, may_import());
  // A service does not let the wait hold up the job's other tables, or the turns of other jobs. Nor does it
  // wait before `status` says so.
  const bool may_wait = job_->once || (tables_.only() != nullptr && !table.poller.takes_many_locks() &&
                                       record_->health().state == state::JobState::waiting);
  read_batches(table, connection, table.poller.poll(request_for(table, connection, due)), may_wait,
               [&](Batch& batch) {
                 if (batch.checkpoint) {
                   progress.add(batch);
                   record_->set_progress(progress);
                   // From cron, a warning at every run would be a mail at every run.
                   if (!job_->once || batch.is_first || progress.rows >= rows_of_a_drain)
                     warn_of_missing_index(table);
                   save(table, batch, *table.arrivals);
                 }
                 if (!batch.may_stop) return true;
                 // The lack is kept for the whole poll: otherwise a later table would report the job as
                 // caught up.
                 if (!polled.lack_of_room && !stopping()) polled.lack_of_room = lack_of_room();
                 return !polled.lack_of_room && !stopping();
               });
  if (!job_->once && table.poller.result().caught_up) warn_of_missing_index(table);
  if (!table.poller.result().caught_up) {
    polled.caught_up = false;
  } else if (job_->guarded_tables) {
    drop_old_writes(table, began);
  }
}

void PollWork::save(Table& table, Batch& batch, PollArrivals& arrivals) {
  const TableShape& shape = table.poller.shape();
  loops::Attribution attribution;
  if (job_->guarded_tables && !batch.changes.empty()) {
    attribution = loops::attribute({config_.name, table.spec, shape, table.id, *job_->store, *job_->database},
                                   batch.changes);
  }
  const Time time = now();
  state::Append step{.table = table.id,
                     .checkpoint = &*batch.checkpoint,
                     .settled_deletions = attribution.settled_deletions};
  auto page = arrivals.of_page(shape, std::move(batch.changes), attribution, time, step);
  job_->wake(*take_in(*job_->store, config_, time, std::move(page), std::move(step), shape.timezone,
                      job_->related_adder(*this)));
  if (!batch.is_first) return;
  checks_exclusions_ = checks_exclusions_ || job_->once;
  log::write(log::Level::info, job_->subject(),
             first_poll_message(table.poller.spec(), batch.checkpoint->progress));
}

void PollWork::warn_of_missing_index(Table& table) {
  const TableShape& shape = table.poller.shape();
  if (std::exchange(table.was_index_missed, shape.lacks_cursor_index) || !shape.lacks_cursor_index) return;
  if (table.spec.is_match && !patterns_without_index_.insert(table.spec.entry).second) return;
  log::write(log::Level::warn, job_->subject(),
             fmt::format("{} has no index on its cursor {}, so each poll scans the whole table",
                         table.spec.name.text(), shape.cursor->name.quoted()),
             "`rowcall check` prints the statement that makes one");
}

// A misspelt name would let out the very column that was to be kept in. Every table has just been polled.
void PollWork::warn_of_unknown_exclusions() {
  if (tables_.all().empty() || !std::exchange(checks_exclusions_, false)) return;
  for (const std::string& name : config_.tables.front().excluded_columns) {
    const auto has_it = [&](const auto& table) {
      return find_column(table->poller.shape().all_columns, name) != nullptr;
    };
    if (std::ranges::any_of(tables_.all(), has_it)) continue;
    log::write(log::Level::warn, job_->subject(),
               fmt::format("exclude_columns names \"{}\", which is no column of the job's tables", name),
               pg::did_you_mean_column(name, names_of(tables_.all().front()->poller.shape().columns)));
  }
}

// A write is of no more use once the job has read past it.
void PollWork::drop_old_writes(Table& table, Time poll_began) {
  // The margin is for a commit that was still to come, a standby that lags, and a sweep that was under way.
  constexpr Duration margin = std::chrono::minutes(10);
  const auto& copy = table.poller.progress().copy;
  const Time read_until = copy ? std::min(poll_began, copy->swept) : poll_began;
  if (read_until < table.writes_dropped_until + std::chrono::minutes(1)) return;
  job_->store->drop_writes_before(table.id, read_until - margin);
  table.writes_dropped_until = read_until;
}

}  // namespace rowcall
