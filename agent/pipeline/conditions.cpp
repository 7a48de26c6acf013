#include "agent/pipeline/conditions.hpp"

#include <algorithm>

#include "core/event/row_diff.hpp"

namespace rowcall {
namespace {

bool among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool changes_watched_column(const JobConfig& job, const Event& event) {
  const auto changed = changed_columns_in_text(event.old_row, event.row);
  return std::ranges::any_of(changed, [&](const std::string& column) {
    if (job.ignore && among(*job.ignore, column)) return false;
    if (!job.changed.empty()) return among(job.changed, column);
    return job.ignore || column != event.origin->cursor;
  });
}

// Whether all that has been merged into `first` happened to the row of `second`.
bool is_one_row(const JobConfig& job, const Event& first, const Event& second) {
  if (job.entity.empty()) return true;
  const auto key_of = [&](const std::string& row) { return entity_of(Json::parse(row), second.origin->key); };
  const std::string key = key_of(second.row);
  return key_of(first.row) == key && (first.old_row.empty() || key_of(first.old_row) == key);
}

}  // namespace

Judgement judge(const JobConfig& job, const Event& event) {
  using enum Judgement::Kind;
  if (event.source == EventSource::records && !job.events.contains(event.kind)) return {not_in_events};
  // Only its key is known, and the failed run is there to say so.
  if (!event.fault.empty()) return {fires};
  if (event.kind == EventKind::update && event.source != EventSource::refill &&
      !changes_watched_column(job, event))
    return {no_watched_column_changed};
  // A condition on rows would drop the one sign of a bulk load.
  if (!job.when || event.kind == EventKind::import) return {fires};
  try {
    Scope scope(event, job.name);
    return {job.when->holds(scope) ? fires : when_is_false};
  } catch (const Error& error) {
    return {when_failed, error.reveal()};
  }
}

Plan planned_time(const JobConfig& job, const Event& event, const std::string& timezone) {
  using enum Plan::Kind;
  if (job.delay) return {later, event.due + *job.delay};
  if (!job.due || event.kind == EventKind::import || event.kind == EventKind::schedule) return {at_once};
  const std::optional<Time> time = job.due->time_for(Json::parse(event.row), timezone);
  if (!time) return {no_date};
  if (*time > event.due) return {later, *time};
  return {job.due->skip_if_past ? past : at_once, *time};
}

std::string entity_for(const JobConfig& job, const Origin& origin, const std::string& row) {
  const std::vector<std::string>& columns = job.entity.empty() ? origin.key : job.entity;
  return columns.empty() ? std::string() : entity_of(Json::parse(row), columns);
}

std::optional<Event> merge(const JobConfig& job, Event first, Event second) {
  const bool one_row = is_one_row(job, first, second);
  second.id = first.id;
  second.time = first.time;
  // What happens to one row never undoes what happened to another.
  if (!one_row && !job.events.contains(second.kind)) return first;
  if (!one_row && !job.events.contains(first.kind)) return second;
  // The merged change is the agent's own doing only if both are.
  if (first.chain.size() < second.chain.size()) second.chain = std::move(first.chain);

  if (second.kind == EventKind::remove) {
    if (one_row && first.kind == EventKind::insert) return std::nullopt;
    if (one_row && first.kind == EventKind::update && !first.old_row.empty())
      second.row = std::move(first.old_row);
    return second;
  }
  if (first.kind == EventKind::insert) {
    second.kind = EventKind::insert;
    second.old_row = one_row ? std::string() : std::move(first.old_row.empty() ? first.row : first.old_row);
    second.by_filter = first.by_filter;
    second.was_there_at_start = first.was_there_at_start;
    return second;
  }
  if (!job.events.contains(EventKind::update) && !one_row) return second;
  second.kind = EventKind::update;
  second.old_row = std::move(first.kind == EventKind::remove ? first.row : first.old_row);
  second.by_filter = false;
  return second;
}

}  // namespace rowcall
