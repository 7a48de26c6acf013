#include "agent/pipeline/running_job.hpp"

#include "agent/pipeline/related.hpp"
#include "cursor/source.hpp"

namespace rowcall {
namespace {

// An event whose query fails goes on without $Related. Its runs read it again, and fail with the reason.
std::size_t fill_in_related(const RunningJob& job, std::span<Event* const> events,
                            const Checkpoint* unsaved = nullptr) {
  if (job.config->related.empty()) return events.size();
  std::string queries;
  for (const RelatedQuery& query : job.config->related)
    queries += query.statement.bind(std::vector<std::optional<std::string>>(query.values.size())).text();
  // A slow statement, as on many partitions, is not joined by more of its kind.
  const DatabaseAccess::Loan connection(*job.database, queries);
  std::vector<RelatedRows> results;
  job.database->admission().attempt("a table of `related`", queries, *connection, false, [&](const auto&) {
    results = read_related(*connection, *job.config, events,
                           unsaved != nullptr ? [&] { return memory_in(unsaved->progress); } : LastRead());
  });
  for (std::size_t index = 0; index < results.size(); ++index) {
    if (auto* json = std::get_if<std::string>(&results[index])) events[index]->related = std::move(*json);
  }
  return results.size();
}

// False if the work was stopped before the last of them.
bool release_planned(const RunningJob& job, Time due_by, const Work& work) {
  while (!work.stopping()) {
    std::vector<state::Timer> timers = job.store->timers_due(state::Destination::planned, due_by);
    if (timers.empty()) return true;
    std::vector<Event*> events(timers.size());
    std::ranges::transform(timers, events.begin(), [](state::Timer& timer) { return &timer.event; });
    for (Event* event : events) job.update_columns(*event);
    // The others stay as they are, and so keep their order.
    timers.resize(fill_in_related(job, events));
    state::Append to_save;
    for (state::Timer& timer : timers) {
      to_save.entries.push_back({std::move(timer.event), state::Destination::log});
      to_save.removed_timers.push_back(timer.id);
    }
    if (const auto appended = job.store->append(std::move(to_save))) job.wake(*appended);
  }
  return false;
}

}  // namespace

void RunningJob::wake(const state::Appended& appended) const {
  if (appended.has_refills) ++refill_news;
  for (const auto& sink : sink_strands) {
    if (const auto strand = sink.lock(); strand && (appended.has_logged || appended.has_refills))
      strand->wake();
  }
  if (const auto strand = timer_strand.lock(); strand && appended.has_timers) strand->wake();
}

void RunningJob::release_timers(state::Destination kind, Time due_by, const Work& work) const {
  if (kind == state::Destination::planned) {
    release_planned(*this, due_by, work);
    return;
  }
  const auto next_step =
      kind == state::Destination::held ? Arrival::Stage::debounce : Arrival::Stage::conditions;
  while (!work.stopping()) {
    const Time time = clock().wall;
    std::vector<Arrival> arrivals;
    state::Append to_save;
    for (state::Timer& timer : store->timers_due(kind, due_by)) {
      timer.event.due = std::min(timer.event.due, time);
      update_columns(timer.event);
      arrivals.push_back({std::move(timer.event), next_step});
      to_save.removed_timers.push_back(timer.id);
    }
    if (arrivals.empty()) return;
    if (const auto appended = take_in(*store, *config, time, std::move(arrivals), std::move(to_save), {},
                                      related_adder(work), [this](Event& event) { update_columns(event); }))
      wake(*appended);
  }
}

AddRelated RunningJob::related_adder(const Work& work, const Checkpoint* unsaved) const {
  return [this, &work, unsaved](std::span<Event* const> events) -> std::size_t {
    // What is due goes first. This also keeps a poll from filling the timers faster than they are emptied.
    if (!release_planned(*this, clock().wall, work)) return 0;
    return fill_in_related(*this, events, unsaved);
  };
}

std::optional<Outcome> RunningJob::complete_related(state::Run& run) {
  if (config->related.empty() || !run.event.related.empty()) return std::nullopt;
  return late_related.complete(run, *config, *database);
}

}  // namespace rowcall
