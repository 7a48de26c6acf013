#include "agent/delivery/message_builder.hpp"

#include <fmt/core.h>

#include "core/event/row_diff.hpp"
#include "core/pg/login.hpp"
#include "core/settings/units.hpp"
#include "cursor/sql/exact_values.hpp"

namespace rowcall {
namespace {

// The event may have waited since before a column was excluded. The receiver's words about its tries may
// quote that column, so they go too.
void drop_excluded(state::Run& run, const std::vector<std::string>& columns) {
  if (columns.empty()) return;

  const bool had_some = drop_columns_from_text(run.event.row, columns);
  drop_columns_from_text(run.event.old_row, columns);
  drop_columns_from_text(run.event.exact, columns);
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

std::string database_name_for(const JobConfig& job, const SinkConfig& sink) {
  if (sink.envelope != Envelope::debezium || !job.database || !job.database->connection.login) return {};
  return job.database->connection.login->database_name(job.database->timeout);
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

void MessageBuilder::update_columns(state::Run& run, Message& message) {
  if (job_.columns.has_no_work(run.event.origin->table, *job_.config)) {
    plain_origin_ = run.event.origin;
    return;
  }
  std::vector<std::string> excluded = job_.update_columns(run.event);
  drop_excluded(run, excluded);
  if (sink_.is_mirror()) message.excluded = std::move(excluded);
}

std::optional<Outcome> MessageBuilder::build(state::Run& run, Time time, Message& message) {
  const Event& event = run.event;
  const state::FirstStep& first_step = run.first_step;
  // Only a state from 0.2.0 has such a run.
  if (event.is_hidden_from(sink_.name)) return Outcome::skipped("it was replayed for another sink");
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
  sharers_.judge(run);
  if (run.yields == state::Run::Yields::now)
    return Outcome::failed_for_good("a later event of its row was delivered while it waited");
  if (!event.fault.empty()) return rereader_.outcome_of_fault(run);
  if (sink_.give_up_after && time - run.since > *sink_.give_up_after) {
    return Outcome::failed_for_good(fmt::format("it is {} overdue, and give_up_after is {}",
                                                format_duration(time - run.since),
                                                format_duration(*sink_.give_up_after)));
  }

  try {
    if (event.origin != plain_origin_) update_columns(run, message);
  } catch (const Error& error) {
    return Outcome::unreachable("the event lacks a column that the job names, and " + error.reason());
  }

  std::string database;
  try {
    database = database_name_for(*job_.config, sink_);
  } catch (const Error& error) {
    return Outcome::unreachable("the envelope needs the database's name, and " + error.reason());
  }

  std::string current_row;
  run.reread.reset();
  if (auto outcome = rereader_.read(run)) return outcome;
  if (!run.reread) {
    if (auto outcome = rechecker_.check(run, current_row)) return outcome;
    if (auto outcome = job_.complete_related(run)) return outcome;
  }

  message.event = run.reread && run.reread->event ? &*run.reread->event : &event;
  // A delete's row is as it was last seen, so the job's `when` has judged it already.
  const bool rechecked = !current_row.empty() || (run.reread && message.event->kind != EventKind::remove);
  if (is_text_form(message.event->exact) && !sink_.is_mirror())
    return Outcome::failed_for_good("the row has a value of which the server cannot make JSON");
  message.attempt = run.tries + 1;
  Scope scope(*message.event, job_.config->name, message.attempt, std::move(current_row));
  scope.set_database(database);
  message.wants_answer = wants_answer_;
  const JobConfig& job = *job_.config;
  message.has_sibling = std::ranges::count(job.sinks, sink_.type, &SinkConfig::type) > 1;
  message.job_watches_changes =
      job.events.contains(EventKind::update) || job.events.contains(EventKind::remove);
  if (first_step.answer) scope.bind(Scope::Part::answer, answer_value(*first_step.answer));
  if (auto outcome = check_conditions(scope, rechecked)) return outcome;
  try {
    sink_.sink->render(scope, message);
    if (message.has_no_lines) return Outcome::no_lines();
  } catch (const Error& error) {
    return Outcome::failed(error.reason());
  }
  return std::nullopt;
}

}  // namespace rowcall
