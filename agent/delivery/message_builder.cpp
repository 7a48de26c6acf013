#include "agent/delivery/message_builder.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "core/event/row_diff.hpp"
#include "core/settings/units.hpp"

namespace rowcall {
namespace {

constexpr auto shape_lifetime = std::chrono::seconds(5);

// Waiting cures neither a `where` that divides by this row's zero, nor a table or column that is gone, and it
// would hold up the runs of all other rows. A missing right is the job's trouble, not the row's.
bool is_outage(const Error& error) {
  const auto* failure = dynamic_cast<const pg::Failure*>(&error);
  if (failure == nullptr) return false;
  return failure->is(pg::Cause::no_right) || !(failure->blames_values() || failure->blames_statement());
}

// The event may have waited since before a column was excluded. The receiver's words about its tries may
// quote that column, so they go too.
void drop_excluded(state::Run& run, const std::vector<std::string>& columns) {
  if (columns.empty()) return;

  const bool had_some = drop_columns_from_text(run.event.row, columns);
  drop_columns_from_text(run.event.old_row, columns);
  run.event_has_changed |= had_some;
  if (!had_some) return;
  run.error.in_full = {};
  state::drop_outside_words(run.attempts);
}

}  // namespace

Json answer_value(std::string_view answer) {
  if (auto json = Json::try_parse(answer)) return *json;
  if (answer.ends_with('\n')) answer.remove_suffix(answer.ends_with("\r\n") ? 2 : 1);
  return {std::string(answer)};
}

bool MessageBuilder::asks_the_database() const {
  return job_.config->recheck || job_.config->replace_pending;
}

std::optional<TableSpec> MessageBuilder::table_to_recheck(const Event& event) const {
  const JobConfig& job = *job_.config;
  if (!event.may_be_stale && (!asks_the_database() || event.source != EventSource::records))
    return std::nullopt;
  const bool may_be_back = event.kind == EventKind::remove && event.may_be_stale;
  if (event.kind != EventKind::insert && event.kind != EventKind::update && !may_be_back) return std::nullopt;
  // Only a sweep sees the delete that cancels this run; the job may have none, or its next may come too late.
  const bool may_be_deleted = event.due > event.time && !event.origin->key.empty();
  if (!job.recheck && !event.may_be_stale && !may_be_deleted) return std::nullopt;
  return find_table(job.tables, event.origin->table);
}

std::optional<Outcome> MessageBuilder::recheck(const TableSpec& table, const Event& event,
                                               std::string& current_row) {
  const std::string& name = event.origin->table;
  const bool is_described = shapes_.contains(name) && since(shapes_[name].when) <= shape_lifetime;
  std::optional<FoundRow> found;
  try {
    const DatabaseAccess::Loan connection(*job_.database, name);
    if (!is_described) shapes_[name] = {describe_table(*connection, table), Stopwatch::now()};
    const TableShape& shape = shapes_[name].shape;
    const Json row = Json::parse(event.row);
    for (const std::string& column : names_of(shape.key)) {
      if (row.find(column) != nullptr) continue;
      if (is_described) throw Error("the key may have changed since the table was described");
      return Outcome::failed_for_good(fmt::format(
          "cannot recheck the row: the key of {} now has the column \"{}\", which the event lacks",
          table.name.text(), column));
    }
    found = find_row(*connection, table, shape, row);
  } catch (const Error& error) {
    shapes_.clear();
    if (table.is_match && dynamic_cast<const MissingTable*>(&error) != nullptr) {
      if (event.kind == EventKind::remove) return std::nullopt;
      return Outcome::skipped(fmt::format("recheck: the table {} is gone", name));
    }
    const Reason why = "cannot recheck the row: " + error.reason();
    if (is_outage(error)) return Outcome::unreachable(why);
    // The table may have changed since it was described, which must not cost the run a try.
    return is_described ? recheck(table, event, current_row) : Outcome::failed(why);
  }
  if (event.kind == EventKind::remove) {
    if (found && found->passes_where) return Outcome::skipped("recheck: the row is there again");
    return std::nullopt;
  }
  const bool takes_current_row = job_.config->recheck || event.may_be_stale;
  if (!found)
    return Outcome::skipped(takes_current_row ? "recheck: the row is gone"
                                              : "cancelled: the row was deleted");
  if (!takes_current_row) return std::nullopt;
  if (!found->passes_where) return Outcome::skipped("recheck: the row no longer passes `where`");
  current_row = std::move(found->row);
  return std::nullopt;
}

std::optional<Outcome> MessageBuilder::check_conditions(Scope& scope, bool rechecked) const {
  const std::optional<Expression>& job_when = job_.config->when;
  std::string_view whose = "job's";
  try {
    if (job_when && (rechecked || scope.event().unjudged) && !job_when->holds(scope)) {
      return Outcome::skipped(rechecked ? "recheck: the job's `when` no longer holds"
                                        : "the job's `when` is false");
    }
    whose = "sink's";
    if (sink_.when && !sink_.when->holds(scope)) return Outcome::skipped("the sink's `when` is false");
  } catch (const Error& error) {
    return Outcome::failed_for_good(fmt::format("the {} `when` failed: ", whose) + error.reason());
  }
  return std::nullopt;
}

std::optional<Outcome> MessageBuilder::build(state::Run& run, Time time, Message& message) {
  const Event& event = run.event;
  const state::FirstStep& first_step = run.first_step;
  if (!event.only_sinks.empty() && std::ranges::count(event.only_sinks, sink_.name) == 0)
    return Outcome::skipped(fmt::format("it was replayed for sink \"{}\"", event.only_sinks.front()));
  if (first_step.state == state::FirstStep::State::skipped)
    return Outcome::skipped(fmt::format("sink \"{}\" has skipped it", sink_.after));
  if (first_step.state == state::FirstStep::State::missed) {
    return Outcome::failed_for_good(
        fmt::format("sink \"{}\" never had this event, since it was added or renamed later", sink_.after));
  }
  // Going on with an undefined $Answer might write a NULL in its place.
  if (sink_.reads_answer && !first_step.answer) {
    return Outcome::failed_for_good(
        fmt::format("there is no $Answer, since sink \"{}\" was past this event before one was asked of it",
                    sink_.after));
  }
  if (!event.fault.empty()) return Outcome::failed_for_good(event.fault);
  if (sink_.give_up_after && time - run.since > *sink_.give_up_after) {
    return Outcome::failed_for_good(fmt::format("it is {} overdue, and give_up_after is {}",
                                                format_duration(time - run.since),
                                                format_duration(*sink_.give_up_after)));
  }

  if (const auto& tables = job_.config->tables; !tables.empty() && event.kind != EventKind::import)
    drop_excluded(run, tables.front().excluded_columns);

  std::string current_row;
  if (const auto table = table_to_recheck(event)) {
    if (auto outcome = recheck(*table, event, current_row)) return outcome;
  }

  if (auto outcome = job_.complete_related(run)) return outcome;

  const bool rechecked = !current_row.empty();
  message.event = &event;
  message.attempt = run.tries + 1;
  Scope scope(event, job_.config->name, message.attempt, std::move(current_row));
  message.wants_answer = wants_answer_;
  if (first_step.answer) scope.bind(Scope::Part::answer, answer_value(*first_step.answer));
  if (auto outcome = check_conditions(scope, rechecked)) return outcome;
  try {
    sink_.sink->render(scope, message);
  } catch (const Error& error) {
    return Outcome::failed(error.reason());
  }
  return std::nullopt;
}

}  // namespace rowcall
