#include "agent/state/sql/steps.hpp"

#include "agent/state/sql/backend.hpp"

namespace rowcall::state {

FirstSteps::FirstSteps(Engine& state, std::int64_t sink) : state_(state), sink_(sink) {
  auto first = state.query("SELECT " PLACE_COLUMNS
                           ", id, first_position FROM sinks s "
                           "WHERE id = (SELECT first_sink FROM sinks WHERE id = ?)",
                           sink);
  if (!first.next()) return;
  first_place_ = place_in(first);
  first_sink_ = first.integer(place_column_count);
  first_position_ = first.integer(place_column_count + 1);
}

std::vector<FirstStep> FirstSteps::of(std::span<const std::int64_t> positions) const {
  using enum FirstStep::State;
  std::vector<FirstStep> steps(positions.size());
  std::vector<std::size_t> passed;
  for (std::size_t index = 0; first_sink_ && index < positions.size(); ++index) {
    const std::int64_t position = positions[index];
    if (position < first_position_) {
      steps[index] = {missed};
    } else if (!first_place_.has_passed(position)) {
      steps[index] = {position < first_place_.end() ? straggling : not_reached};
    } else {
      passed.push_back(index);
    }
  }
  const auto ask = [&](std::size_t index) {
    return state_.query(
        "SELECT EXISTS (SELECT 1 FROM runs WHERE sink = ?3 AND position = ?2), a.sink, a.answer "
        "FROM (SELECT 1) one LEFT JOIN answers a ON a.sink = ?1 AND a.position = ?2 AND a.first_sink = ?3",
        sink_, positions[index], first_sink_);
  };
  state_.query_each(passed, ask, [&](std::size_t index, Query& row) {
    row.next();
    if (row.integer(0) != 0 && !first_place_.done.contains(positions[index])) {
      steps[index] = {saved};
    } else if (!row.is_null(1)) {
      steps[index] = row.is_null(2) ? FirstStep{skipped} : FirstStep{delivered, row.text(2)};
    }
  });
  return steps;
}

std::vector<std::int64_t> later_sinks(Engine& state, std::int64_t sink) {
  return state.integers("SELECT id FROM sinks WHERE first_sink = ?", sink);
}

void hand_on(Engine& state, std::int64_t sink, const std::vector<FinishedStep>& steps, Time time) {
  if (steps.empty()) return;
  for (const std::int64_t later : later_sinks(state, sink)) {
    const SinkPlace place = read_place(state, later);
    const bool reads_answer = state.integer("SELECT reads_answer FROM sinks WHERE id = ?", later) == 1;
    for (const FinishedStep& step : steps) {
      if (!is_unfinished(state, later, place, step.position)) continue;
      constexpr const char* insert = "INSERT INTO answers VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING";
      if (reads_answer && step.answer) {
        state.execute(insert, later, step.position, sink, Blob{*step.answer});
      } else if (step.skipped) {
        state.execute(insert, later, step.position, sink, std::optional<Blob>());
      }
      if (!place.has_passed(step.position)) continue;
      state.execute(
          "UPDATE runs SET failed = 0, due = ?1, since = ?1 WHERE sink = ?2 AND position = ?3 AND failed = "
          "?4",
          time, later, step.position, run_awaits_first_step);
    }
  }
}

void set_first_sink(Engine& state, std::int64_t sink, std::optional<std::int64_t> first_sink) {
  state.execute("UPDATE sinks SET first_sink = ? WHERE id = ?", first_sink, sink);
  state.execute("UPDATE runs SET failed = 0, due = ?1, since = ?1 WHERE sink = ?2 AND failed = ?3", now(),
                sink, run_awaits_first_step);
}

}  // namespace rowcall::state
