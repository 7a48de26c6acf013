#pragma once

#include "agent/config/config.hpp"

namespace rowcall {

// Reports a job with two sinks on one FIFO queue of SQS, which takes the second message with an event's id
// for a repeat and drops it. `tables` are those of the configuration's sinks, in their order.
void check_fifo_queues(const Config& config, const std::vector<Setting>& tables, Reading& reading);

}  // namespace rowcall
