#include "agent/state/reports/outlook.hpp"

namespace rowcall::state {

std::optional<Outlook> outlook_of(const SinkReport& sink, const HealthSettings::Sink& settings, Time time) {
  const Pace& pace = sink.pace;
  const std::optional<double> rate = pace.runs_per_second(time);
  if (!rate) return std::nullopt;
  const std::chrono::duration<double> left(static_cast<double>(sink.pending) / *rate);
  Outlook outlook{*rate, std::chrono::ceil<std::chrono::seconds>(left)};
  // Some time always goes into saving the outcomes, and into reading the next page.
  const bool waits_for_answers = pace.tries_in_flight() >= 0.6 * static_cast<double>(settings.concurrency);
  if (waits_for_answers) {
    outlook.bounds.emplace_back("concurrency");
  } else if (settings.has_rate) {
    outlook.bounds.emplace_back("rate");
  }
  const bool has_full_batches = settings.batch > 0 && 10 * pace.runs >= 8 * settings.batch * pace.tries;
  if (has_full_batches && !outlook.bounds.empty()) outlook.bounds.emplace_back("batch");
  return outlook;
}

}  // namespace rowcall::state
