#include "agent/polling/watched_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "agent/polling/judge.hpp"

namespace rowcall {

WatchedTable::WatchedTable(RunningJob& job, std::size_t index, JobRecord& record)
    : TableMemory(job.state, job.ids.tables[index]),
      job_(job),
      spec_(job.config->tables[index]),
      record_(record),
      poller_(spec_, *this) {}

Poller::Result WatchedTable::poll(pg::Connection& connection, Stopwatch::time_point due, Pace& pace,
                                  bool may_import) {
  const Duration usual_sweep = spec_.cursor ? std::chrono::minutes(5) : Duration(0);
  const Duration sweep_every = job_.once ? Duration(0) : job_.config->sweep.value_or(usual_sweep);
  bulk_ = may_import ? std::optional(Bulk()) : std::nullopt;
  progress_ = {Stopwatch::now()};
  Poller::Result result = poller_.poll({connection, job_.database->probe(), due, pace, sweep_every});
  if (result.registered) announce_first_poll();
  return result;
}

void WatchedTable::announce_first_poll() const {
  const Progress& progress = poller_.progress();
  std::string from = "from its beginning";
  if (spec_.start.kind == Start::Kind::value) {
    from = fmt::format("after {} = {}", spec_.cursor->name(), spec_.start.value);
  } else if (spec_.start.kind == Start::Kind::now) {
    from = progress.cursor && progress.cursor->base
               ? fmt::format("after {} = {}", spec_.cursor->name(), *progress.cursor->base)
               : "from now on";
  }
  log::write(log::Level::info, job_.subject(),
             fmt::format("first poll: watching {} {}", spec_.name.text(), from));
}

void WatchedTable::save(const Progress& progress, const Origin& origin, Step step) {
  progress_.rows += std::max(std::ssize(step.changes), std::ssize(step.put_rows));
  if (!progress.copy && !progress.cursor->frontier.values.empty()) {
    progress_.cursor = progress.cursor->frontier.values[0];
    progress_.top = progress.cursor->ledger.top.value_or("");
  }
  record_.set_progress(progress_);
  TableMemory::save(progress, origin, std::move(step));
}

Event WatchedTable::event_for(Change change, const std::shared_ptr<const Origin>& origin, Time time) const {
  const bool entity_is_known = job_.config->entity.empty() && !change.plain_key.empty();
  return {
      .kind = change.kind,
      .time = time,
      .due = time,
      .origin = origin,
      .entity = entity_is_known ? std::move(change.plain_key) : entity_for(*job_.config, *origin, change.row),
      .row = std::move(change.row),
      .old_row = std::move(change.old_row),
      .by_filter = change.by_filter,
      .fault = std::move(change.fault)};
}

void WatchedTable::count_into_bulk(const Origin& origin, const std::vector<Change>& changes) {
  bulk_->count += std::ssize(changes);
  // A page comes either from the cursor, in its order, or from a sweep.
  if (changes.front().cursor.empty()) return;
  const auto cursor_of = [&](const Change& change) { return *Json::parse(change.row).find(origin.cursor); };
  if (bulk_->first_cursor.is_null()) bulk_->first_cursor = cursor_of(changes.front());
  bulk_->last_cursor = cursor_of(changes.back());
}

void WatchedTable::accept(const Origin& origin, std::vector<Change>& changes) {
  Intake intake(job_.state, job_.ids.job, *job_.config, timezone());
  const auto shared_origin = std::make_shared<const Origin>(origin);
  if (bulk_) count_into_bulk(origin, changes);

  if (bulk_ && bulk_->count > *job_.config->import_threshold) {
    const Json summary(Json::Object{
        {"count", bulk_->count}, {"first_cursor", bulk_->first_cursor}, {"last_cursor", bulk_->last_cursor}});
    intake.timers().remove_all(state::TimerKind::held);
    intake.timers().add(state::TimerKind::held, {.kind = EventKind::import,
                                                 .time = intake.time(),
                                                 .due = intake.time(),
                                                 .origin = shared_origin,
                                                 .row = summary.dump()});
    return;
  }
  for (Change& change : changes) {
    Event event = event_for(std::move(change), shared_origin, intake.time());
    if (bulk_) {
      intake.timers().add(state::TimerKind::held, event);
    } else {
      intake.add(std::move(event));
    }
  }
  intake.finish();
}

}  // namespace rowcall
