#include "agent/polling/watched_table.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "agent/pipeline/conditions.hpp"

namespace rowcall {

WatchedTable::WatchedTable(RunningJob& job, std::size_t index, JobRecord& record)
    : job_(job),
      index_(index),
      spec_(job.config->tables[index]),
      record_(record),
      store_(job.state, job.ids.tables[index]),
      poller_(spec_, store_) {}

Poller::Result WatchedTable::poll(pg::Connection& connection, Stopwatch::time_point due, PollBudget& budget,
                                  const std::function<bool()>& may_go_on, bool may_import) {
  const Duration usual_sweep = spec_.cursor ? std::chrono::minutes(5) : Duration(0);
  const Duration sweep_every = job_.once ? Duration(0) : job_.config->sweep.value_or(usual_sweep);
  bulk_ = may_import ? std::optional(Bulk()) : std::nullopt;
  progress_ = {Stopwatch::now()};
  const Time began = now();
  Poller::Result result = poller_.poll(
      {connection, job_.database->probe(), due, pace, sweep_every, job_.guarded_tables != nullptr});
  if (job_.guarded_tables && result.caught_up) forget_old_writes(began);

  return result;
}

// A write is of no more use once the job has read past it.
void WatchedTable::forget_old_writes(Time poll_began) {
  // For a commit that was still to come, a standby that lags, and a sweep that was under way.
  constexpr Duration margin = std::chrono::minutes(10);
  const auto& copy = poller_.progress().copy;
  const Time read_until = copy ? std::min(poll_began, copy->swept) : poll_began;
  if (read_until < writes_forgotten_ + std::chrono::minutes(1)) return;
  state::Transaction transaction(job_.state);
  state::Writes(job_.state, job_.ids.tables[index_]).drop_older_than(read_until - margin);
  transaction.commit();
  writes_forgotten_ = read_until;
}

void WatchedTable::announce_first_poll(const Progress& progress) const {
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

void WatchedTable::commit(Batch& batch) {
  if (!batch.checkpoint) return;
  const Progress& progress = batch.checkpoint->progress;
  const bool has_changes = !batch.changes.empty();
  progress_.rows += std::max(std::ssize(batch.changes), std::ssize(batch.checkpoint->edit.put_rows));
  if (!progress.copy && !progress.cursor->frontier.values.empty()) {
    progress_.cursor = progress.cursor->frontier.values[0];
    progress_.top = progress.cursor->watermarks.top.value_or("");
  }
  record_.set_progress(progress_);
  attribution_.reset();
  if (job_.guarded_tables && !step.changes.empty())
    attribution_.emplace(job_, index_, poller_.shape(), step.changes);
  const bool first = !has_progress();
  TableMemory::save(progress, origin, std::move(step));
  if (first) announce_first_poll(progress);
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

void WatchedTable::count_into_bulk(const std::vector<Change>& changes) {
  bulk_->count += std::ssize(changes);
  // A page comes either from the cursor, in its order, or from a sweep.
  if (changes.front().cursor.empty()) return;
  const auto cursor_of = [&](const Change& change) { return cursor_as_json(poller_.shape(), change.cursor); };
  if (bulk_->first_cursor.is_null()) bulk_->first_cursor = cursor_of(changes.front());
  bulk_->last_cursor = cursor_of(changes.back());
}

// Takes out the changes that must not fire. Gives the chains of the others, or none if all are empty.
std::vector<std::vector<std::string>> WatchedTable::hold_back_loops(
    std::vector<Change>& changes, Intake& intake, const std::shared_ptr<const Origin>& origin) {
  if (!attribution_) return {};
  attribution_->settle();
  const auto& verdicts = attribution_->verdicts();
  if (verdicts.empty()) return {};
  std::vector<Change> kept;
  std::vector<std::vector<std::string>> chains;
  for (std::size_t place = 0; place < changes.size(); ++place) {
    const auto found = verdicts.find(place);
    const auto verdict = found == verdicts.end() ? loops::Attribution::Verdict() : found->second;
    if (verdict.is_echo && changes[place].kind == EventKind::remove) {
      intake.note_deletion(event_for(std::move(changes[place]), origin, intake.time()));
    }
    if (verdict.is_echo) continue;
    if (verdict.chain.size() < loops::most_levels) {
      kept.push_back(std::move(changes[place]));
      chains.push_back(verdict.chain);
      continue;
    }
    Event event = event_for(std::move(changes[place]), origin, intake.time());
    event.chain = verdict.chain;
    if (judge(*job_.config, event).kind == Judgement::Kind::fires)
      intake.skip(std::move(event), loops::why_chain_stops(verdict.chain));
  }
  changes = std::move(kept);
  return chains;
}

void WatchedTable::accept(const Origin& origin, std::vector<Change>& changes) {
  Intake intake(job_.state, job_.ids.job, *job_.config, timezone());
  const auto shared_origin = std::make_shared<const Origin>(origin);
  auto chains = hold_back_loops(changes, intake, shared_origin);
  if (changes.empty()) return intake.finish();
  if (bulk_) count_into_bulk(changes);

  if (bulk_ && bulk_->count > *job_.config->import_threshold) {
    const Json summary(Json::Object{
        {"count", bulk_->count}, {"first_cursor", bulk_->first_cursor}, {"last_cursor", bulk_->last_cursor}});
    intake.timers().remove_all(state::TimerKind::held);
    intake.timers().add(state::TimerKind::held, {.kind = EventKind::import,
                                                 .time = intake.time(),
                                                 .due = intake.time(),
                                                 .origin = shared_origin,
                                                 .row = summary.dump()});
    return intake.finish();
  }
  for (std::size_t place = 0; place < changes.size(); ++place) {
    Event event = event_for(std::move(changes[place]), shared_origin, intake.time());
    if (!chains.empty()) event.chain = std::move(chains[place]);
    if (bulk_) {
      intake.timers().add(state::TimerKind::held, event);
    } else {
      intake.add(std::move(event));
    }
  }
  intake.finish();
}

}  // namespace rowcall
