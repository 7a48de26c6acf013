#include "sinks/lua/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <vector>

#include "sinks/lua/operation.hpp"

namespace rowcall::lua {
namespace {

std::string event_of(const Sample& sample) {
  if (!sample.event.empty()) return sample.event;
  return sample.prev.is_null() ? "insert" : "update";
}

}  // namespace

std::optional<std::string> why_passed_over(const Rule& rule, const Sample& sample) {
  const std::string event = event_of(sample);
  if (!rule.on_events.empty() && std::ranges::count(rule.on_events, event) == 0)
    return fmt::format("its event is \"{}\"", event);
  const auto differs = [&](const std::string& written) {
    const std::vector column{pg::parse_field_name(written)};
    return key_value(sample.row, column) != key_value(sample.prev, column);
  };
  if (rule.trigger_cols.empty() || event == "delete" || std::ranges::any_of(rule.trigger_cols, differs))
    return std::nullopt;
  return "none of the rule's columns has changed";
}

Trial try_rule(const Rule& rule, const Sample& sample, Duration time_limit) {
  Trial trial;
  try {
    Script script("script", rule.script, time_limit);
    trial.operations = operations_in(
        script.fire({sample.row, sample.prev, event_of(sample)}, {}, &trial.nil_reads).returned);
    statements_for(trial.operations, rule.source_table);
  } catch (const Error& error) {
    trial.error = with_hint(error).reveal();
  }
  return trial;
}

}  // namespace rowcall::lua
