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

Intake::Intake(state::JobStore& store, const JobConfig& job, Time time, state::Append to_save,
               const std::string& server_zone)
    : store_(store),
      job_(job),
      time_(time),
      timezone_(job.timezone.empty() ? server_zone : job.timezone),
      to_save_(std::move(to_save)) {
  if (job.due && timezone_.empty()) timezone_ = store.row().timezone;
  // A debounce may end before the job's first poll has, and then needs the zone.
  if (job.due && job.debounce && !server_zone.empty()) to_save_.timezone = server_zone;
  if (kinds_.empty()) at_once_.emplace(job, time, timezone_, to_save_);
}

void Intake::add(Arrival&& arrival) {
  at_once_ ? at_once_->take(std::move(arrival)) : undecided_.push_back(std::move(arrival));
}

std::optional<state::Appended> Intake::commit(const AddRelated& add_related,
                                              const std::function<void(Event&)>& update_columns) {
  if (std::ranges::find(undecided_, Arrival::Stage::debounce, &Arrival::first_stage) == undecided_.end())
    std::erase(kinds_, state::Destination::debouncing);
  std::set<std::string> groups;
  for (const Arrival& arrival : undecided_) {
    const auto& [event, first_stage] = arrival;
    const bool meets_timers = (first_stage != Arrival::Stage::hold && first_stage != Arrival::Stage::log) ||
                              ends_debounce(job_, arrival);
    if (!kinds_.empty() && meets_timers && !event.entity.empty()) groups.insert(state::group_of(event));
  }
  if (groups.empty()) {
    if (!at_once_) at_once_.emplace(job_, time_, timezone_, to_save_);
    for (Arrival& arrival : undecided_) at_once_->take(std::move(arrival));
    at_once_->finish();
    return save(std::move(to_save_), add_related);
  }
  while (true) {
    state::Append attempt = to_save_;
    attempt.based_on = store_.timers_of(groups, kinds_);
    for (state::Timer& timer : attempt.based_on.timers) {
      if (update_columns) update_columns(timer.event);
    }
    attempt.entries.reserve(attempt.based_on.timers.size() + undecided_.size());
    Decision decision(job_, time_, timezone_, attempt);
    for (const Arrival& arrival : undecided_) decision.take(Arrival(arrival));
    decision.finish();
    const std::optional<state::Appended> appended = save(std::move(attempt), add_related);
    if (appended || !to_save_.removed_timers.empty()) return appended;
  }
}

std::optional<state::Appended> Intake::save(state::Append to_save, const AddRelated& add_related) {
  if (!job_.related.empty()) add_related_or_wait(to_save, add_related);
  return store_.append(std::move(to_save));
}

std::optional<state::Appended> take_in(state::JobStore& store, const JobConfig& job, Time time,
                                       std::vector<Arrival> arrivals, state::Append to_save,
                                       const std::string& server_zone, const AddRelated& add_related,
                                       const std::function<void(Event&)>& update_columns) {
  Intake intake(store, job, time, std::move(to_save), server_zone);
  for (Arrival& arrival : arrivals) intake.add(std::move(arrival));
  return intake.commit(add_related, update_columns);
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
