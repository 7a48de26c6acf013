#include "agent/delivery/preparer.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/settings/units.hpp"

namespace rowcall {
namespace {

constexpr auto shape_lifetime = std::chrono::seconds(5);

Refusal skip(std::string why) {
  return {Outcome::skipped(std::move(why))};
}

Refusal fail_for_good(std::string why) {
  return {Outcome::failed(std::move(why)), true};
}

// Such as a `where` that divides by this row's zero. Waiting would hold up the runs of all other rows.
bool is_about_values(const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  return failure != nullptr && failure->sqlstate().starts_with("22");
}

}  // namespace

bool Preparer::asks_the_database() const {
  return job_.config->recheck || job_.config->replace_pending;
}

const TableSpec* Preparer::table_to_recheck(const Event& event) const {
  const JobConfig& job = *job_.config;
  if (!asks_the_database() || event.source != EventSource::records) return nullptr;
  if (event.kind != EventKind::insert && event.kind != EventKind::update) return nullptr;
  const auto table =
      std::ranges::find_if(job.tables, [&](auto& spec) { return spec.name.text() == event.origin->table; });
  if (table == job.tables.end()) return nullptr;
  // Only a sweep sees the delete that cancels this run; the job may have none, or its next may come too late.
  const bool may_be_deleted = event.due > event.time && !event.origin->key.empty();
  return job.recheck || may_be_deleted ? &*table : nullptr;
}

std::optional<FoundRow> Preparer::read_again(const TableSpec& table, const Event& event) {
  const DatabaseAccess::Lease connection(*job_.database, DatabaseAccess::Lease::For::sink);
  try {
    if (!shapes_.contains(&table) || since(shapes_[&table].when) > shape_lifetime) {
      shapes_[&table] = {describe_table(*connection, table), Stopwatch::now()};
    }
    return find_row(*connection, table, shapes_[&table].shape, Json::parse(event.row));
  } catch (const Error&) {
    shapes_.clear();
    throw;
  }
}

std::optional<Refusal> Preparer::check_conditions(Scope& scope, bool rechecked) const {
  const std::optional<Expression>& job_when = job_.config->when;
  std::string_view whose = "job's";
  try {
    if (job_when && (rechecked || scope.event().unjudged) && !job_when->holds(scope)) {
      return skip(rechecked ? "recheck: the job's `when` no longer holds" : "the job's `when` is false");
    }
    whose = "sink's";
    if (sink_.when && !sink_.when->holds(scope)) return skip("the sink's `when` is false");
  } catch (const Error& error) {
    return fail_for_good(fmt::format("the {} `when` failed: {}", whose, error.what()));
  }
  return std::nullopt;
}

std::optional<Refusal> Preparer::prepare(const state::Run& run, Time time, Message& message) {
  const Event& event = run.event;
  if (!event.fault.empty()) return fail_for_good(event.fault);
  if (sink_.give_up_after && time - run.since > *sink_.give_up_after) {
    return fail_for_good(fmt::format("it is {} overdue, and give_up_after is {}",
                                     format_duration(time - run.since),
                                     format_duration(*sink_.give_up_after)));
  }

  std::string current_row;
  if (const TableSpec* table = table_to_recheck(event)) {
    std::optional<FoundRow> found;
    try {
      found = read_again(*table, event);
    } catch (const Error& error) {
      const std::string why = fmt::format("cannot recheck the row: {}", error.what());
      return Refusal{is_about_values(error) ? Outcome::failed(why) : Outcome::unreachable(why)};
    }
    if (!found)
      return skip(job_.config->recheck ? "recheck: the row is gone" : "cancelled: the row was deleted");
    if (job_.config->recheck && !found->passes_where)
      return skip("recheck: the row no longer passes `where`");
    if (job_.config->recheck) current_row = std::move(found->row);
  }

  const bool rechecked = !current_row.empty();
  message.event = &event;
  message.attempt = run.tries + 1;
  Scope scope(event, job_.config->name, message.attempt, std::move(current_row));
  if (auto refusal = check_conditions(scope, rechecked)) return refusal;
  try {
    sink_.sink->render(scope, message);
  } catch (const Error& error) {
    return Refusal{Outcome::failed(error.what())};
  }
  return std::nullopt;
}

}  // namespace rowcall
