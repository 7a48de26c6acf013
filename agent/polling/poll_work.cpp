#include "agent/polling/poll_work.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <random>

#include "agent/config/reset_hint.hpp"
#include "agent/polling/reset.hpp"
#include "core/pg/name_hints.hpp"

namespace rowcall {
namespace {

// A poll that has read fewer rows is likely to end soon, so it never gives way.
constexpr std::int64_t least_rows_of_a_turn = 1000;
constexpr Duration turn_of_a_table{500};

// The poll has had its turn, and goes on as soon as others have had theirs.
struct GaveWay : PutOff {
  GaveWay() : PutOff(Error("the poll has given way to others"), Duration(0)) {}
};

std::string first_poll_message(const TableSpec& spec, const SourceStatus& status) {
  const std::optional<std::string> base = base_of(spec.start, status);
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
  if (!ticket_) ticket_.emplace(!job_->policies.ends_when_idle, waker());
  const bool is_put_off = schedule().state() == PollSchedule::State::put_off;
  if (!is_waiting_for_room() &&
      !(is_put_off && (job_->policies.ends_when_idle || since(budget_given_) < config_.interval))) {
    budget_ = config_.max_rows_per_poll;
    budget_given_ = Stopwatch::now();
  }
  // Held events may be left over from a crash, also if the threshold has since been taken out of the job.
  Table* const only = tables_.only();
  if (only != nullptr && !is_put_off) only->arrivals.reset();
  if ((only == nullptr || !only->arrivals) &&
      (schedule().state() != PollSchedule::State::resting || schedule().is_catching_up()))
    job_->release_timers(Destination::held, Time::max(), *this);

  const DatabaseAccess::Loan connection(*job_->database);
  if (tables_.has_patterns()) tables_.refresh(*connection, request_for(config_.tables[0], due));
  const std::vector<TableFailure> failures = poll_tables(*connection, due, polled);
  if (next_table_) record_->restart_grace_period();
  if (!job_->policies.defers_work && !polled.lack_of_room && !next_table_)
    job_->release_timers(Destination::debouncing, Time::max(), *this);
  if (!failures.empty()) throw_unless_gone(failures, *connection);

  const PollResult none;
  const PollResult* oldest = &none;
  bool all_caught_up = true;
  for (const auto& table : tables_.all()) {
    const PollResult& result = table->source->result();
    if (result.oldest_since.value_or(Time::max()) < oldest->oldest_since.value_or(Time::max()))
      oldest = &result;
    polled.follow_up_at = std::max(polled.follow_up_at, result.poll_again_at);
    all_caught_up = all_caught_up && result.caught_up;
  }
  health.oldest_since = oldest->oldest_since;
  health.oldest_pid = oldest->oldest_pid;
  if (stopping() || polled.lack_of_room) return polled;

  // A refill waits until the copy is refreshed, and only in the service does it look again by itself.
  if (job_->policies.ends_when_idle) job_->wake({.has_refills = true});
  if (all_caught_up && failures.empty()) warn_of_unknown_exclusions();
  // After a failure the tables were listed again, so the first may be one that has not been polled.
  if (!tables_.all().empty() && failures.empty()) {
    polled.timezone = tables_.all().front()->source->shape()->timezone;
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
  if (schedule().state() != PollSchedule::State::put_off) {
    next_table_.reset();
    for (const auto& table : tables)
      std::tie(table->caught_up_to, table->has_given_way) = std::pair(std::nullopt, false);
  }
  const std::size_t first = std::exchange(next_table_, std::nullopt).value_or(first_table_);
  if (budget_) ++first_table_;
  std::vector<TableFailure> failures;
  const auto give_way = [&](const Table& table, std::size_t next) {
    if (next_table_) return;
    failures.push_back({turn_awaited, table.spec.name, std::make_exception_ptr(GaveWay())});
    next_table_ = next % tables.size();
  };
  const Duration turn = tables_take_turns() ? turn_of_a_table : Duration::max();
  bool is_unreachable = false;
  bool has_polled = false;
  for (std::size_t count = 0; count < tables.size() && !is_unreachable && !stopping(); ++count) {
    Table& table = *tables[(first + count) % tables.size()];
    // Of the tables with a backlog, one gets a turn in each round.
    if (table.caught_up_to >= due.time || (table.has_given_way && next_table_)) continue;
    if (std::exchange(has_polled, true) && budget_ != 0 && may_be_split() && gives_way()) {
      if (std::ranges::all_of(tables, [](const auto& each) { return each->caught_up_to.has_value(); })) break;
      if (tables_take_turns()) next_table_.reset();
      give_way(table, first + count);
      break;
    }
    const bool had_budget = budget_ != 0;
    bool goes_on_later = false;
    try {
      table.caught_up_to.reset();
      table.has_given_way = false;
      if (!table.is_prepared)
        tables_.prepare_from((first + count) % tables.size(), connection, request_for(table.spec, due));
      poll_table(table, connection, due, polled, next_table_ ? Duration(0) : turn);
      if (table.source->result().caught_up) table.caught_up_to = due.time;
    } catch (const GaveWay&) {
      table.has_given_way = goes_on_later = true;
      give_way(table, first + count + (tables_take_turns() ? 1 : 0));
    } catch (const PutOff& wait) {
      // The job must come back when its turn has come, or it would hold up those behind it.
      failures.push_back(
          {wait.locked_for ? locked : turn_awaited, table.spec.name, std::current_exception()});
      goes_on_later = wait.locked_for < config_.database->timeout;
    } catch (const Stopped& stop) {
      const std::string hint =
          tables_.only() != nullptr ? stop.hint() : hint_for_one_table(stop.hint(), table.spec.name.text());
      failures.push_back({stopped, table.spec.name, std::make_exception_ptr(Stopped(stop.what(), hint))});
    } catch (const std::exception& exception) {
      failures.push_back({failed, table.spec.name, std::current_exception()});
      // Each further table would wait for the same connection.
      const auto* failure = dynamic_cast<const pg::Failure*>(&exception);
      is_unreachable = failure != nullptr && failure->kind() == pg::Failure::Kind::unreachable;
    }
    // The table that has used up the budget comes last in the next poll.
    if (had_budget && budget_ == 0) first_table_ = (first + count + 1) % tables.size();
    // A wait must not split an import. But all of the job's tables share its held timers.
    if (goes_on_later && tables_.only() != nullptr && may_import()) continue;
    table.arrivals.reset();
    if (may_import()) job_->release_timers(state::Destination::held, Time::max(), *this);
  }
  std::ranges::stable_sort(failures, {}, &TableFailure::kind);
  return failures;
}

// One tenant's backlog must not hold up the others. But a mirror is filled fastest table by table.
bool PollWork::tables_take_turns() const {
  return tables_.has_patterns() && tables_.all().size() > 1 && comes_back_soon() && may_be_split() &&
         std::ranges::none_of(config_.sinks, &SinkConfig::is_mirror);
}

// A table that is dropped after it was listed may fail in many ways, so the catalog is asked again.
void PollWork::throw_unless_gone(const std::vector<TableFailure>& failures, pg::Connection& connection) {
  try {
    std::rethrow_exception(failures.front().exception);
  } catch (const PutOff&) {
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

Duration PollWork::sweep_interval(const TableSpec& table) const {
  // From cron, an update must not wait for a later run.
  if (!job_->policies.defers_work && table.keeps_copy) return Duration(0);
  return config_.sweep_every(table);
}

PollRequest PollWork::request_for(const TableSpec& table, Due due) {
  PollRequest request{due.time, budget_, sweep_interval(table), job_->is_guarded};
  // A sweep that has failed is made part of the poll, which then fails too.
  request.sweeps_between_polls = comes_back_soon() && !sweep_has_failed_;
  request.is_awaited = due.cause == Due::Cause::notification;
  request.is_one_of_a_series = !job_->policies.ends_when_idle;
  request.sweeps_when_written = comes_back_soon() && !config_.sweep && table.cursor;
  if (comes_back_soon() && due.cause != Due::Cause::follow_up)
    request.activity_age = job_->database->sources().affordable_activity_age();
  // Notifications may come at any rate, and each is waited for.
  if (due.cause == Due::Cause::notification)
    request.activity_age = std::max(request.activity_age, Duration(250));
  request.take_turn = [this](const std::string& server, const LockCost& cost) {
    ticket_->take_turn(server, cost, Stopwatch::now());
  };
  return request;
}

// Hands each batch to `take`, until that returns false. Throws PutOff.
void PollWork::read_batches(Table& table, pg::Connection& connection, Generator<Batch> batches, bool may_wait,
                            const std::function<bool(Batch&)>& take) {
  const std::string name = table.spec.name.text();
  const auto read = [&](const auto& found_free) {
    for (bool has_advanced = false; std::optional<Batch> batch = batches.next();) {
      const bool advances = batch->checkpoint && !batch->checkpoint->edit.is_empty();
      if (advances) found_free();
      if (!take(*batch)) break;
      // A poll that gave way before it had got anywhere might never do so.
      has_advanced = has_advanced || advances;
      if (batch->may_stop && has_advanced && budget_ != 0) ticket_->give_way(Stopwatch::now());
    }
  };
  try {
    // A `where` may need other tables.
    job_->database->admission().attempt(name, name + '\n' + table.spec.where, connection, may_wait, read);
  } catch (const pg::Failure& failure) {
    if (!table.spec.is_match || failure.kind() == pg::Failure::Kind::unreachable) throw;
    // The server names a table without its schema, if at all.
    throw failure.with_reason(name + ": " + failure.reason());
  }
}

// A sweep begins only right after a poll, so a job that has none under way is not woken for it.
std::optional<Stopwatch::time_point> PollWork::between_polls() {
  // To take in this many changes is no mere looking, and does not count towards the share.
  constexpr std::int64_t many_changes = 1000;
  sweep_has_failed_ = false;
  if (!comes_back_soon() || budget_ == 0) return std::nullopt;
  SweepShare& share = job_->database->sweep_share();
  const auto began = Stopwatch::now();
  if (sweep_turn_ >= SweepShare::longest_turn)
    sweeps_rest_until_ = share.end_turn(std::exchange(sweep_turn_, {}), began);

  // Among tables of equal need, the one that was swept longest ago is first.
  Table* table = nullptr;
  OwedSweep first;
  for (const auto& each : tables_.all()) {
    const std::optional<OwedSweep> owed = each->source->sweep_owed(request_for(each->spec, {began}));
    if (owed && (table == nullptr || std::pair(owed->need, first.since) > std::pair(first.need, owed->since)))
      std::tie(table, first) = std::pair(each.get(), *owed);
  }
  const bool has_rested = first.need == SweepNeed::now || began >= sweeps_rest_until_;
  if (table == nullptr || !has_rested || !share.admits(first.need, began)) {
    if (sweep_turn_.count() > 0) sweeps_rest_until_ = share.end_turn(std::exchange(sweep_turn_, {}), began);
    if (!first.is_under_way) return std::nullopt;
    return std::max(sweeps_rest_until_, began + std::chrono::seconds(has_rested ? 1 : 0));
  }

  std::int64_t changes = 0;
  try {
    sweep_has_failed_ = true;
    changes = sweep_slice(*table, began);
    sweep_has_failed_ = false;
  } catch (const PutOff& wait) {
    sweep_has_failed_ = false;
    // The next poll reports a lock.
    return Stopwatch::now() + (wait.locked_for ? std::chrono::seconds(1) : wait.pause);
  }
  const auto ended = Stopwatch::now();
  if (first.need != SweepNeed::now && changes < many_changes) {
    sweep_turn_ += ended - began;
    share.charge(changes > 0 ? SweepNeed::share : first.need, ended - began, ended);
  }
  return ended;
}

// Gives the number of changes that it has found. Throws PutOff.
std::int64_t PollWork::sweep_slice(Table& table, Stopwatch::time_point began) {
  constexpr Duration longest_slice(100);
  // A pause must not split an import.
  const bool finds_imports = may_import() && table.spec.keeps_copy;
  PollRequest request = request_for(table.spec, {began});
  request.sweeps_between_polls = true;
  request.must_pause = [&] { return !finds_imports && (is_poll_due() || since(began) >= longest_slice); };
  const DatabaseAccess::Loan connection(*job_->database);
  PollArrivals arrivals(config_, table.spec, finds_imports);
  std::int64_t changes = 0;
  try {
    read_batches(table, *connection, table.source->sweep_slice(*connection, request), false,
                 [&](Batch& batch) {
                   changes += std::ssize(batch.changes);
                   if (batch.checkpoint) save(table, batch, arrivals);
                   return !batch.may_stop || (!stopping() && (changes == 0 || !lack_of_room()));
                 });
  } catch (const PutOff&) {
    if (finds_imports) job_->release_timers(state::Destination::held, Time::max(), *this);
    throw;
  } catch (const Error&) {
    throw_unless_gone({{TableFailure::Kind::failed, table.spec.name, std::current_exception()}}, *connection);
  }
  if (finds_imports) job_->release_timers(state::Destination::held, Time::max(), *this);
  return changes;
}

void PollWork::poll_table(Table& table, pg::Connection& connection, Due due, Polled& polled, Duration turn) {
  constexpr std::int64_t rows_of_a_drain = 10'000;
  const Time began = now();
  PollProgress progress{Stopwatch::now()};
  if (!table.arrivals) table.arrivals.emplace(config_, table.spec, may_import());
  // A service does not let the wait hold up the job's other tables, or the turns of other jobs. Nor does it
  // wait before `status` says so.
  const TableShape* shape = table.source->shape();
  const bool may_wait = job_->policies.ends_when_idle ||
                        (tables_.only() != nullptr && (shape == nullptr || !shape->lock_cost.is_high()) &&
                         record_->health().state == state::JobState::waiting);
  std::optional<SourceStatus> unannounced;
  const auto take = [&](Batch& batch) {
    if (batch.checkpoint && table.source->shape() == nullptr) {
      job_->store->append({.table = table.id, .checkpoint = &*batch.checkpoint});
      table.store->note_saved(batch.checkpoint->edit);
    } else if (batch.checkpoint) {
      progress.add(batch, table.source->status());
      record_->set_progress(progress);
      // From cron, a warning at every run would be a mail at every run.
      if (job_->policies.repeats_warnings || batch.is_first || progress.rows >= rows_of_a_drain)
        warn_of_missing_index(table);
      save(table, batch, *table.arrivals);
      if (batch.is_first) unannounced = table.source->status();
      if (batch.starts_watching) unannounced.reset();
    }
    if (!batch.may_stop) return true;
    // The lack is kept for the whole poll: otherwise a later table would report the job as caught up.
    if (!polled.lack_of_room && !stopping()) polled.lack_of_room = lack_of_room();
    if (polled.lack_of_room || stopping()) return false;
    if (progress.rows >= least_rows_of_a_turn && budget_ != 0 && may_be_split() &&
        (since(progress.began) >= turn || gives_way()))
      throw GaveWay();
    return true;
  };
  try {
    read_batches(table, connection, table.source->poll(connection, request_for(table.spec, due)), may_wait,
                 take);
  } catch (const pg::Failure&) {
    // The base stays, however long the failure does, so the operator should learn of it now.
    if (unannounced && unannounced->base) {
      log::write(log::Level::info, job_->subject(), first_poll_message(table.source->spec(), *unannounced),
                 "a row that comes below that is found only once a poll has listed the old rows");
    }
    throw;
  }
  if (job_->policies.repeats_warnings && table.source->result().caught_up) warn_of_missing_index(table);
  if (!table.source->result().caught_up) {
    polled.caught_up = false;
  } else if (job_->is_guarded) {
    drop_old_writes(table, began);
  }
}

void PollWork::save(Table& table, Batch& batch, PollArrivals& arrivals) {
  const TableShape& shape = *table.source->shape();
  job_->columns.note(table.spec.name.text(), shape.history);
  loops::Attribution attribution;
  if (job_->is_guarded && !batch.changes.empty()) {
    attribution = loops::attribute({config_.name, table.spec, shape, table.id, *job_->store, *job_->database},
                                   batch.changes);
  }
  const Time time = now();
  state::Append append{.table = table.id,
                       .checkpoint = &*batch.checkpoint,
                       .settled_deletions = attribution.settled_deletions,
                       .quiet = refill_rows(std::move(batch.quiet))};
  Intake intake(*job_->store, config_, time, std::move(append), shape.timezone);
  arrivals.of_page(shape, std::move(batch.changes), attribution, time, intake.to_save(),
                   [&](Arrival&& arrival) { intake.add(std::move(arrival)); });
  job_->wake(*intake.commit(job_->related_adder(*this, &*batch.checkpoint),
                            [&](Event& event) { follow_renames(event, *shape.history); }));
  table.store->note_saved(batch.checkpoint->edit);
  if (!batch.starts_watching) return;
  checks_exclusions_ = checks_exclusions_ || !job_->policies.repeats_warnings;
  log::write(log::Level::info, job_->subject(),
             first_poll_message(table.source->spec(), table.source->status()));
}

void PollWork::warn_of_missing_index(Table& table) {
  const TableShape& shape = *table.source->shape();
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
      const TableShape& shape = *table->source->shape();
      return find_column(shape.all_columns, name) != nullptr || shape.history->is_gone(name);
    };
    if (std::ranges::any_of(tables_.all(), has_it)) continue;
    log::write(log::Level::warn, job_->subject(),
               fmt::format("exclude_columns names \"{}\", which is no column of the job's tables", name),
               pg::did_you_mean_column(name, names_of(tables_.all().front()->source->shape()->columns)));
  }
}

// A write is of no more use once the job has read past it.
void PollWork::drop_old_writes(Table& table, Time poll_began) {
  // The margin is for a commit that was still to come, a standby that lags, and a sweep that was under way.
  constexpr Duration margin = std::chrono::minutes(10);
  const Time read_until = std::min(poll_began, table.source->status().copy_swept.value_or(poll_began));
  if (read_until < table.writes_dropped_until + std::chrono::minutes(1)) return;
  job_->store->drop_writes_before(table.id, read_until - margin);
  table.writes_dropped_until = read_until;
}

}  // namespace rowcall
