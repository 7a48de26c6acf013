#include "agent/state/sqlite/steps.hpp"

#include "agent/state/sqlite/backend.hpp"

namespace rowcall::state {

FirstSteps::FirstSteps(Sqlite& state, std::int64_t sink)
    : state_(state),
      sink_(sink),
      first_sink_(
          state.integer("SELECT f.id FROM sinks s JOIN sinks f ON f.id = s.first_sink WHERE s.id = ?", sink)),
      first_place_(first_sink_ ? read_place(state, *first_sink_) : SinkPlace()),
      first_position_(
          first_sink_ ? *state.integer("SELECT first_position FROM sinks WHERE id = ?", first_sink_) : 0) {}

FirstStep FirstSteps::of(std::int64_t position) const {
  using enum FirstStep::State;
  if (!first_sink_) return {};
  if (position < first_position_) return {missed};
  if (!first_place_.has_passed(position)) return {position < first_place_.end() ? overtaken : not_reached};
  if (is_unfinished(state_, *first_sink_, first_place_, position)) return {saved};
  auto row = state_.query("SELECT answer FROM answers WHERE sink = ? AND position = ? AND first_sink = ?",
                          sink_, position, first_sink_);
  if (!row.next()) return {};
  return row.is_null(0) ? FirstStep{skipped} : FirstStep{delivered, row.text(0)};
}

std::vector<std::int64_t> later_sinks(Sqlite& state, std::int64_t sink) {
  return state.integers("SELECT id FROM sinks WHERE first_sink = ?", sink);
}

void hand_on(Sqlite& state, std::int64_t sink, const std::vector<FinishedStep>& steps, Time time) {
  if (steps.empty()) return;
  for (const std::int64_t later : later_sinks(state, sink)) {
    const SinkPlace place = read_place(state, later);
    const bool reads_answer = state.integer("SELECT reads_answer FROM sinks WHERE id = ?", later) == 1;
    for (const FinishedStep& step : steps) {
      if (!is_unfinished(state, later, place, step.position)) continue;
      constexpr const char* insert = "INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?)";
      if (reads_answer && step.answer) {
        state.execute(insert, later, step.position, sink, Blob{*step.answer});
      } else if (step.skipped) {
        state.execute(insert, later, step.position, sink, std::nullopt);
      }
      if (!place.has_passed(step.position)) continue;
      state.execute(
          "UPDATE runs SET failed = 0, due = ?1, since = ?1 WHERE sink = ?2 AND position = ?3 AND failed = "
          "?4",
          time, later, step.position, run_awaits_first_step);
    }
  }
}

void set_first_sink(Sqlite& state, std::int64_t sink, std::optional<std::int64_t> first_sink,
                    bool reads_answer) {
  state.execute("UPDATE sinks SET reads_answer = ?1 WHERE id = ?2 AND reads_answer <> ?1", reads_answer,
                sink);
  if (state.execute("UPDATE sinks SET first_sink = ?1 WHERE id = ?2 AND first_sink IS NOT ?1", first_sink,
                    sink) == 0)
    return;
  state.execute("UPDATE runs SET failed = 0, due = ?1, since = ?1 WHERE sink = ?2 AND failed = ?3", now(),
                sink, run_awaits_first_step);
}

}  // namespace rowcall::state
