#include "cursor/poller.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "cursor/follower.hpp"
#include "cursor/sweeper.hpp"

namespace rowcall {
namespace {

using namespace std::chrono_literals;

// The server's time zone is not covered by the catalog version.
constexpr auto description_lifetime = 10min;

// One that has begun or ended may hold or have held a lock on the table, which `status` should show.
std::vector<std::string> open_transactions(const Activity& activity) {
  std::vector<std::string> ids;
  for (const OpenTransaction& transaction : activity.open) {
    if (!transaction.own) ids.push_back(transaction.id);
  }
  std::ranges::sort(ids);
  return ids;
}

Stopped stopped(const std::string& message) {
  return Stopped(message, "choose where to go on with `rowcall reset JOB --to now|beginning|VALUE`");
}

}  // namespace

Poller::Result Poller::poll(const Request& request) {
  if (rest_) {
    const auto activity = request.probe.read_since(request.due, request.connection);
    // A `where` may depend on the time, and then so does a sweep.
    const bool same_rows = spec_.where.empty() && swept_snapshot_ == activity->snapshot;
    if (activity->snapshot == rest_->snapshot && open_transactions(*activity) == rest_->open_transactions &&
        (same_rows || !is_sweep_due(request))) {
      return {.oldest_transaction = oldest_of(*activity)};
    }
  }
  try {
    return poll_or_forget(request, std::nullopt);
  } catch (const pg::Failure& failure) {
    if (failure.sqlstate() == "42501" && failure.hint().empty()) {
      throw pg::Failure(failure.kind(), failure.what(), failure.sqlstate(),
                        "`rowcall check` prints the GRANT that this role needs");
    }
    // A column was dropped since the table was described.
    if (failure.sqlstate() != "42703" && failure.sqlstate() != "42P01") throw;
    return poll_or_forget(request, std::nullopt);
  }
}

void Poller::restart(const Request& request, const Start& start) {
  try {
    memory_.load();
  } catch (const Damaged&) {
    // Starting afresh is the cure for it.
  }
  progress_.emplace();
  poll_or_forget(request, start);
}

Poller::Result Poller::poll_or_forget(const Request& request, const std::optional<Start>& restart) {
  rest_.reset();
  try {
    return full_poll(request, restart);
  } catch (...) {
    // What is in memory may be ahead of what was saved.
    progress_.reset();
    shape_.reset();
    throw;
  }
}

HeadReading Poller::read_current_head(pg::Connection& connection) {
  if (shape_ && since(described_) < description_lifetime) {
    HeadReading reading = read_head(connection, spec_, *shape_);
    if (reading.catalog_version == shape_->catalog_version) return reading;
  }
  shape_ = describe_table(connection, spec_);
  described_ = Stopwatch::now();
  return read_head(connection, spec_, *shape_);
}

Poller::Result Poller::full_poll(const Request& request, const std::optional<Start>& restart) {
  if (!progress_) progress_ = memory_.load();
  const HeadReading reading = read_current_head(request.connection);
  // While `safe` stands still no floor can come out too high, so a reading from before the head will do.
  const bool stands_still = progress_ && !restart && is_settled() &&
                            (!progress_->cursor || (reading.head.maximum == progress_->cursor->ledger.top &&
                                                    reading.lineage == progress_->cursor->lineage.identity));
  const auto activity =
      request.probe.read_since(stands_still ? request.due : Stopwatch::now(), request.connection);

  Result result{.registered = !progress_ || restart};
  if (result.registered) progress_.emplace();
  const Poll poll{request.connection, spec_,      *shape_,      memory_,
                  *progress_,         page_size_, request.pace, request.with_xmin && shape_->has_xmin};
  if (!result.registered) refuse_other_source(source_of(request, reading));
  progress_->source = source_of(request, reading);
  if (result.registered) begin(poll, reading, restart.value_or(spec_.start));

  bool sweep_due = is_sweep_due(request);
  if (progress_->cursor) {
    sweep_due |= follow_set_back(poll, reading);
    progress_->cursor->future_rows = reading.future_rows;
    progress_->cursor->ledger.advance(reading.head, *activity, spec_.lookback,
                                      order_of(request.connection, *shape_->cursor));
  }
  if (result.registered) poll.save({.forget_spans = true, .forget_copy = true, .must_last = true});
  if (restart) {
    if (progress_->cursor) Follower(poll).prime();
    if (progress_->copy && restart->kind == Start::Kind::now) {
      progress_->copy->fires_above.reset();
      Sweeper(poll).sweep();
    }
    poll.save({.must_last = true});
    return result;
  }

  bool resumed = progress_->copy && progress_->copy->resume;
  result.caught_up = read_changes(poll, sweep_due);
  if (result.caught_up && resumed && progress_->copy && request.sweep_every == Duration(0)) {
    // This poll is to find every change, also in the buckets that an earlier one went through.
    result.caught_up = Sweeper(poll).sweep();
    resumed = false;
  }
  const bool whole_sweep = sweep_due && !resumed;
  if (result.caught_up && spec_.keeps_copy && !progress_->copy) {
    // The job has just come to want updates. It has all its inserts up to here, so those rows are history.
    begin(poll, reading, Start{});
    progress_->copy->fires_above.emplace(reading.head.maximum);
    poll.save({.forget_spans = true, .must_last = true});
    result.caught_up = read_changes(poll, true);
  }
  poll.save({});

  if (result.caught_up && whole_sweep) swept_snapshot_ = reading.snapshot;
  // A standby's snapshot does not list the transactions that are open, so a commit may leave it the same.
  if (result.caught_up && shape_->is_stored() && !activity->standby && is_settled()) {
    rest_ = {reading.snapshot, open_transactions(*activity)};
  }
  result.oldest_transaction = oldest_of(*activity);
  return result;
}

Source Poller::source_of(const Request& request, const HeadReading& reading) const {
  Source source{request.connection.database().name, shape_->database, reading.system, shape_->full_name};
  source.key = names_of(shape_->key);
  if (shape_->cursor) {
    constexpr std::array kinds{"integer", "numeric", "text", "timestamptz", "timestamp", "date"};
    source.cursor = shape_->cursor->name.name();
    source.cursor_type = kinds.at(static_cast<std::size_t>(*shape_->cursor->kind));
  }
  return source;
}

void Poller::begin(const Poll& poll, const HeadReading& reading, const Start& start) {
  if (start.kind == Start::Kind::value && !shape_->cursor) {
    throw Error(fmt::format("{} has no cursor, so it cannot start at \"{}\"", spec_.name.text(), start.value),
                "give \"now\" or \"beginning\"");
  }
  // With a copy, it is the first sweep that fires for older rows.
  if (shape_->cursor) {
    progress_->cursor =
        Follower::starting_at(spec_.keeps_copy ? Start{} : start, reading, poll.connection, *shape_);
  }
  if (!spec_.keeps_copy) return;
  CopyProgress& copy = progress_->copy.emplace();
  if (start.kind == Start::Kind::beginning) {
    copy.fires_above.emplace();
  } else if (start.kind == Start::Kind::value) {
    copy.fires_above = cursor_value(poll.connection, *shape_, start.value);
  } else if (shape_->cursor && progress_->source.key == std::vector{shape_->cursor->name.name()}) {
    // A key above the first top can only be a row that came while the copy was being built.
    copy.fires_above = reading.head.maximum;
  }
}

void Poller::refuse_other_source(const Source& source) const {
  const Source& saved = progress_->source;
  const auto refuse_change = [](std::string_view what, const std::string& before, const std::string& after) {
    const auto shown = [](const std::string& name) { return name.empty() ? "none" : '"' + name + '"'; };
    if (before != after)
      throw stopped(fmt::format("its {} has changed from {} to {}", what, shown(before), shown(after)));
  };
  refuse_change("database", saved.database, source.database);
  if (saved.system != source.system)
    refuse_change("database", saved.database_setting, source.database_setting);
  refuse_change("table", saved.table, source.table);
  refuse_change("cursor", saved.cursor, source.cursor);
  refuse_change("cursor's type", saved.cursor_type, source.cursor_type);
  if (progress_->copy && spec_.keeps_copy && saved.key != source.key) {
    throw stopped(fmt::format("the key of {} has changed, so its rows cannot be matched with their copy",
                              spec_.name.text()));
  }
}

// True if a sweep has to make up for it.
bool Poller::follow_set_back(const Poll& poll, const HeadReading& reading) {
  if (!was_set_back(poll.connection, spec_, *shape_, reading, *progress_->cursor)) return false;
  if (!progress_->copy) {
    if (progress_->cursor->lineage.set_back) poll.save({});
    throw stopped(fmt::format("the cursor \"{}\" of {} was set back below {}, so new rows would be missed",
                              shape_->cursor->name.name(), spec_.name.text(),
                              progress_->cursor->ledger.top.value_or("")));
  }
  progress_->cursor = Follower::starting_at(Start{}, reading, poll.connection, *shape_);
  progress_->copy->swept = {};
  poll.save({.forget_spans = true});
  return true;
}

bool Poller::read_changes(const Poll& poll, bool sweep_due) {
  if (progress_->copy && !spec_.keeps_copy) {
    progress_->copy.reset();
    poll.save({.forget_copy = true});
  }
  std::optional<Follower> follower;
  if (progress_->cursor && !follower.emplace(poll).prime()) return false;
  if (!progress_->copy) return follower->catch_up();

  const bool sweep_first = Sweeper::is_needed_first(poll);
  if (sweep_first && !Sweeper(poll).sweep()) return false;
  if (follower && !follower->catch_up()) return false;
  return sweep_first || !sweep_due || Sweeper(poll).sweep();
}

bool Poller::is_sweep_due(const Request& request) const {
  if (!progress_->copy) return false;
  const Duration age = now() - progress_->copy->swept;
  return progress_->copy->resume || age >= request.sweep_every || age < Duration(0);
}

bool Poller::is_settled() const {
  if (!progress_->cursor) return true;
  const CursorProgress& cursor = *progress_->cursor;
  return cursor.future_rows == 0 && cursor.ledger.safe == cursor.ledger.top;
}

std::optional<OpenTransaction> Poller::oldest_of(const Activity& activity) const {
  std::optional<OpenTransaction> oldest;
  for (OpenTransaction transaction : activity.open) {
    if (transaction.own) continue;
    if (progress_->cursor) {
      // The ledger remembers it from before this process began.
      for (const Ledger::Floor& floor : progress_->cursor->ledger.floors) {
        if (transaction.continues(floor.transaction)) transaction.since = floor.transaction.since;
      }
    }
    if (!oldest || transaction.since < oldest->since) oldest = transaction;
  }
  return oldest;
}

}  // namespace rowcall
