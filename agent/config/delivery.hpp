#pragma once

#include "agent/config/config.hpp"

// The keys of a sink that only agent/delivery/ acts on: `rate`, `batch_wait` and `after`.
namespace rowcall {

// Reads these keys, and lets the sink's type read the others.
SinkConfig read_sink_keys(Section& section, const std::vector<pg::Database>& databases);

// Reports an `after` that cannot work. `tables` are those of the configuration's sinks, in their order.
void check_steps(const Config& config, const std::vector<Setting>& tables, bool all_read, Reading& reading);

// The job's sinks, each behind the one that its `after` names.
std::vector<const SinkConfig*> sinks_in_order_of_steps(const JobConfig& job);

}  // namespace rowcall
