#include "agent/pipeline/intake.hpp"

#include "agent/pipeline/conditions.hpp"
#include "agent/state/codecs/event_codec.hpp"
#include "core/event/row_diff.hpp"

namespace rowcall {
namespace {

void add_related_or_wait(state::Append& to_save, const AddRelated& add_related) {
  std::vector<Event*> events;
  for (state::Append::Entry& entry : to_save.entries) {
    if (entry.destination == state::Destination::log) events.push_back(&entry.event);
  }
  const std::size_t ready = add_related && !events.empty() ? add_related(events) : 0;
  for (std::size_t count = 0; state::Append::Entry & entry : to_save.entries) {
    if (entry.destination == state::Destination::log && ++count > ready)
      entry.destination = state::Destination::planned;
  }
}

}  // namespace

std::optional<state::Appended> take_in(state::JobStore& store, const JobConfig& job, Time time,
                                       std::vector<Arrival> arrivals, state::Append to_save,
                                       const std::string& server_zone, const AddRelated& add_related,
                                       const std::function<void(Event&)>& update_columns) {
  std::string timezone = job.timezone.empty() ? server_zone : job.timezone;
  if (job.due && timezone.empty()) timezone = store.row().timezone;
  // A debounce may end before the job's first poll has, and then needs the zone.
  if (job.due && job.debounce && !server_zone.empty()) to_save.timezone = server_zone;

  std::vector<state::Destination> kinds = timers_needed(job);
  if (std::ranges::find(arrivals, Arrival::Stage::debounce, &Arrival::first_stage) == arrivals.end())
    std::erase(kinds, state::Destination::debouncing);
  std::set<std::string> groups;
  for (const Arrival& arrival : arrivals) {
    const auto& [event, first_stage] = arrival;
    const bool meets_timers = (first_stage != Arrival::Stage::hold && first_stage != Arrival::Stage::log) ||
                              ends_debounce(job, arrival);
    if (!kinds.empty() && meets_timers && !event.entity.empty()) groups.insert(state::group_of(event));
  }
  if (groups.empty()) {
    decide(job, time, timezone, std::move(arrivals), to_save);
    if (!job.related.empty()) add_related_or_wait(to_save, add_related);
    return store.append(std::move(to_save));
  }
  while (true) {
    state::Append attempt = to_save;
    attempt.based_on = store.timers_of(groups, kinds);
    for (state::Timer& timer : attempt.based_on.timers) {
      if (update_columns) update_columns(timer.event);
    }
    decide(job, time, timezone, arrivals, attempt);
    if (!job.related.empty()) add_related_or_wait(attempt, add_related);
    const std::optional<state::Appended> appended = store.append(std::move(attempt));
    if (appended || !to_save.removed_timers.empty()) return appended;
  }
}

EventId submit(state::JobStore& store, const JobConfig& job, const Submission& submission) {
  const Time time = now();
  Arrival arrival{
      {.source = submission.source,
       .time = time,
       .due = time,
       .origin = std::make_shared<Origin>(submission.origin),
       .entity = entity_for(job, submission.origin, submission.row),
       .row = submission.row,
       .exact = submission.exact},
      submission.source == EventSource::manual ? Arrival::Stage::log : Arrival::Stage::conditions};
  if (!job.tables.empty()) drop_columns_from_text(arrival.event.row, job.tables.front().excluded_columns);
  return take_in(store, job, time, {arrival},
                 {.idempotency_key = submission.idempotency_key, .durable = true})
      ->first_id;
}

Origin last_seen_origin(state::JobStore& store, const state::SavedJob& job, const TableSpec* table) {
  if (table == nullptr) return {};
  Origin origin{.table = table->text(), .cursor = table->cursor ? table->cursor->name() : ""};
  for (const auto& column : table->key) origin.key.push_back(column.name());
  for (auto saved = job.tables.begin(); saved != job.tables.end() && origin.key.empty(); ++saved) {
    if (!find_table({table, 1}, saved->first)) continue;
    if (const auto progress = store.open_table(saved->second.id)->load().progress)
      origin.key = SourceStatus::of(*progress).key;
  }
  return origin;
}

}  // namespace rowcall
