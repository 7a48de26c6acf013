#pragma once

#include "agent/state/reports/report.hpp"

namespace rowcall::state {

// How long the sink's pending runs will take at its present pace, and why. Nothing if it has no such pace.
std::optional<Outlook> outlook_of(const SinkReport& sink, const HealthSettings::Sink& settings, Time time);

}  // namespace rowcall::state
