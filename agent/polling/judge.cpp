#include "agent/polling/judge.hpp"

#include <algorithm>

namespace rowcall {
namespace {

bool among(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

bool changes_watched_column(const JobConfig& job, const Event& event) {
  const auto changed = changed_columns(Json::parse(event.old_row), Json::parse(event.row));
  return std::ranges::any_of(changed, [&](const std::string& column) {
    if (job.ignore && among(*job.ignore, column)) return false;
    if (!job.changed.empty()) return among(job.changed, column);
    return job.ignore || column != event.origin->cursor;
  });
}

}  // namespace

Verdict judge(const JobConfig& job, const Event& event) {
  using enum Verdict::Kind;
  if (event.source == EventSource::records && !job.events.contains(event.kind)) return {not_in_events};
  // Only its key is known, and the failed run is there to say so.
  if (!event.fault.empty()) return {fires};
  if (event.kind == EventKind::update && !changes_watched_column(job, event))
    return {no_watched_column_changed};
  if (!job.when) return {fires};
  try {
    Scope scope(event, job.name);
    return {job.when->holds(scope) ? fires : when_is_false};
  } catch (const Error& error) {
    return {when_failed, error.what()};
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

std::optional<Event> merge(Event first, Event second) {
  second.id = first.id;
  second.time = first.time;
  // The merged change is the agent's own doing only if both are.
  if (first.chain.size() < second.chain.size()) second.chain = std::move(first.chain);

  if (second.kind == EventKind::remove) {
    if (first.kind == EventKind::insert) return std::nullopt;
    return second;
  }
  if (first.kind == EventKind::insert) {
    second.kind = EventKind::insert;
    second.old_row.clear();
    second.by_filter = first.by_filter;
    return second;
  }
  second.kind = EventKind::update;
  second.old_row = std::move(first.kind == EventKind::remove ? first.row : first.old_row);
  second.by_filter = false;
  return second;
}

}  // namespace rowcall
