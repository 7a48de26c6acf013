#include "agent/polling/tick_work.hpp"

namespace rowcall {

TickWork::Polled TickWork::poll(const state::JobRow& row, Due /*due*/, state::Health& /*health*/) {
  const std::string zone = server_zone(row.timezone);
  const Time time = job_->clock().wall;
  Time tick = row.last_tick.value_or(time);
  if (config_.schedule && next_tick(tick, zone) <= time) {
    // Ticks that were missed become one.
    while (next_tick(tick, zone) <= time) tick = next_tick(tick, zone);
    const Event event{.kind = EventKind::schedule,
                      .source = EventSource::schedule,
                      .time = time,
                      .due = time,
                      .origin = std::make_shared<Origin>(),
                      .row = Json(Json::Object{{"tick", format_time(tick)}}).dump()};
    job_->wake(*take_in(*job_->store, config_, time, {{event}}, {.last_tick = tick}, zone,
                        job_->related_adder(*this)));
  }
  if (!job_->policies.defers_work) job_->release_timers(state::Destination::debouncing, Time::max(), *this);
  return {.timezone = zone, .last_tick = config_.schedule ? std::optional(tick) : std::nullopt};
}

std::string TickWork::server_zone(const std::string& last_seen) const {
  if (!job_->database || !config_.timezone.empty() || (!config_.schedule && !config_.due)) return {};
  try {
    return server_timezone(*DatabaseAccess::Loan(*job_->database));
  } catch (const Error&) {
    // The job needs nothing else of the database, so the zone last seen will do.
    if (last_seen.empty()) throw;
    return last_seen;
  }
}

}  // namespace rowcall
