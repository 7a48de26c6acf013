#pragma once

#include "agent/config/config.hpp"

// Steps: the sinks whose `after` names another.
namespace rowcall {

// Reports an `after` that cannot work. `tables` are those of the configuration's sinks, in their order.
void check_steps(const Config& config, const std::vector<Setting>& tables, Reading& reading);

// The job's sinks, each behind the one that its `after` names.
std::vector<const SinkConfig*> sinks_in_order_of_steps(const JobConfig& job);

// The names of the sink and of all steps that follow it.
std::vector<std::string> with_later_steps(const JobConfig& job, const std::string& sink);

}  // namespace rowcall
