#pragma once

#include <string_view>

#include "agent/config/config.hpp"

// `[agent] alerts`. Each sink that it names gets a job of its own, without a table, so that alerts are saved,
// retried and paced like any other event, and one broken sink holds up no other.
namespace rowcall {

// Fills in `config.alert_jobs`. The sinks have been read.
void read_alerts(Section& agent, Config& config);

// Such a name is "alerts:SINK", which no configured job can have.
bool is_alert_job(std::string_view name);

}  // namespace rowcall
